"""Runs an exported ONNX bundle without sayso, as an app of your own would.

In Core ML the names and shapes are the same, and `MLModelConfiguration.functionName` chooses the bucket.
ONNX Runtime holds a telemetry client. Setting `ORT_DISABLE_TELEMETRY=1` before it loads turns that off.
"""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer


class Bundle:
    def __init__(self, folder):
        self.manifest = json.loads(Path(folder, "bundle.json").read_text())
        self.tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True  # a user's "[SEP]" stays text
        self.graphs = {
            n: onnxruntime.InferenceSession(f"{folder}/model-{n}.onnx") for n in self.manifest["buckets"]
        }

    def framed(self, text):
        tokens = self.tokenizer.encode(text, add_special_tokens=False).ids
        return self.manifest["before"] + tokens + self.manifest["after"]

    def bucket(self, tokens):
        if len(tokens) > max(self.graphs):
            raise ValueError("The input is too long for this bundle.")
        return min(n for n in self.graphs if n >= len(tokens))

    def encode(self, tokens, output):
        bucket = self.bucket(tokens)
        second = np.cumsum([token == self.manifest["second_segment"] for token in tokens]) > 0
        arrays = np.zeros((3, 1, bucket), np.int32)
        arrays[:, 0, : len(tokens)] = tokens, np.ones(len(tokens)), second
        return self.graphs[bucket].run([output], dict(zip(self.manifest["inputs"], arrays, strict=False)))[0]


def probabilities(field, logits):
    weights = np.exp(logits - logits.max())
    return dict(zip(field["values"], weights / weights.sum(), strict=True))


def sentence_probabilities(bundle, text):
    """A sentence encoder reads only the state."""
    logits = bundle.encode(bundle.framed(text), "logits")
    return {
        f["name"]: probabilities(f, logits[f["start"] :][: len(f["values"])])
        for f in bundle.manifest["fields"]
    }


def marker_probabilities(bundle, text):
    """A marker encoder reads the state, and then every field.

    A question of your own is `marker.json`'s `question_token` and its text, then for each option the `option_token` and
    its text. Each text begins with a space. Its scale is 1 over its type's temperature, and it has no bias.
    """
    tokens, places = bundle.framed(text), []
    for field in bundle.manifest["fields"]:
        places.append(len(tokens) + np.array(field["marks"]))
        tokens += field["tokens"]
    scores = bundle.encode(tokens + bundle.manifest["after"], "scores")[0]
    return {
        field["name"]: probabilities(field, field["scale"] * scores[marks] + field["bias"])
        for field, marks in zip(bundle.manifest["fields"], places, strict=True)
    }


def log_likelihoods(bundle, context, candidates):
    """A scorer takes any prompt and up to `batch` candidates, as tokens."""
    m, bucket = bundle.manifest, bundle.bucket(context)
    ids, mask = np.zeros((2, m["batch"], m["option_tokens"]), np.int32)
    for row, tokens in enumerate(candidates):
        ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
    padding = [0] * (bucket - len(context))
    inputs = {
        "context_ids": np.array([padding + context], np.int32),
        "context_mask": np.array([padding + [1] * len(context)], np.int32),
        "candidate_ids": ids,
        "candidate_mask": mask,
        "candidate_lengths": mask.sum(axis=1, dtype=np.int32),
        "ending_mask": np.ones((m["batch"], m["vocabulary"]), np.int32),
    }
    return bundle.graphs[bucket].run(None, inputs)[0][: len(candidates)]
