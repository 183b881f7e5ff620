"""A model with no adapter, in the default layout, against one plain chain for each text."""

import numpy as np
import pytest

import sayso
from sayso import Choice, YesNo
from sayso.runtime import Request, Tree
from sayso.runtime.logits import log_softmax
from tests.learn.tickets import SCHEMA, tickets
from tests.scripted import scripted

OPENING = (
    "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nAnswer each question about its text.<|im_end|>\n"
    "<|im_start|>assistant\nText: The shop was shut, so I kept my cash.\nQuestion: Did they pay?\nAnswer: no\n"
    "Question: Which category is this?\nAnswer: shopping\nQuestion: Was it closed?\nAnswer: yes\n\nText:"
)


def test_probabilities_match_a_plain_chain_for_each_text(load):
    model = load(adapter=None)
    tokenizer = model.jobs.engine.tokenizer

    def run(text, answer=()):
        parts = tokenizer.encode(f" {text}\nQuestion:"), tokenizer.encode(" Which?\nAnswer:")
        tree = Tree.chain([*tokenizer.encode_prompt(OPENING), *parts[0], *parts[1], *answer])
        last = [len(tree) - 1]
        (result,) = model.runtime.run([Request(tree, logits=last, hidden=last, layers=[2])])
        return log_softmax(result.logits[0]), result.hidden[0, 0]

    def by_name(names):
        """They differ at one fork."""
        paths = [tokenizer.encode(f" {name}") for name in names]
        fork = next(n for n in range(9) if len({path[n] for path in paths}) > 1)
        assert len({path[fork] for path in paths}) == len(paths)
        return log_softmax(run("Late.", paths[0][:fork])[0][[path[fork] for path in paths]])

    options = np.stack([run(text)[1] for text in ("7 b", "8: the last", "9")])
    centred = np.vstack([run("Late.")[1], options]) - options.mean(0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    expected = np.exp(log_softmax(10 * centred[1:] @ centred[0] + 0.5 * by_name(["7 b", "8", "9"])))

    found = model.decide("Late.", {"x": Choice("Which?", {"7_b": None, "8": "the last", "9": None})})["x"]
    assert list(found.probabilities.values()) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("question", "replies"),
    [
        (YesNo("?"), {False: "no", True: "yes"}),
        (Choice("?", ["refund", "refund_denied"]), {"refund": "refund", "refund_denied": "refund denied"}),
        (Choice("?", ["在线", None, 1, 10]), {"在线": "在线", None: "not given", 1: "1", 10: "10"}),
        (Choice("?", [True, "yes"]), {True: "true", "yes": '"yes"'}),
    ],
)
@pytest.mark.parametrize("scoring", ["forks", "likelihood"])
def test_each_option_can_win_on_a_runtime_of_ones_own(tiny_folder, question, replies, scoring):
    pieces = sayso.Vocabulary.of(tiny_folder).pieces
    for value, reply in replies.items():

        def prefer(tokens, whole=f" {reply}\n".encode()):  # noqa: B008
            said = b"".join(pieces[token] for token in tokens).rpartition(b"Answer:")[2]
            rest = whole[len(said) :] if whole.startswith(said) else b""
            return {
                token: 20 * len(piece)
                for token, piece in enumerate(pieces)
                if piece and rest.startswith(piece)
            }

        found = scripted(tiny_folder, prefer).decide("Late.", {"x": question}, scoring=scoring)["x"]
        assert (found.value, type(found.value)) == (value, type(value)) and found.probability > 0.99


@pytest.mark.parametrize(
    ("question", "cue"),
    [
        (Choice("Which?", {"8": "the last", "7": None}), " Which? (7; 8: the last)\nAnswer:"),
        (Choice("Which?", ["8", "7"]), " Which?\nAnswer:"),
        (YesNo("Late?", yes="by a day"), " Late? (yes: by a day)\nAnswer:"),
    ],
)
def test_likelihood_scoring_reads_the_options_descriptions(load, monkeypatch, question, cue):
    model, seen = load(), []
    run = model.runtime.run
    monkeypatch.setattr(model.runtime, "run", lambda requests: seen.extend(requests) or run(requests))
    model.decide("Late.", {"x": question}, scoring="likelihood")
    assert model.jobs.engine.tokenizer.decode(seen[-1].tree.tokens.tolist()).startswith(
        f" Late.\nQuestion:{cue}"
    )


def test_its_fit_is_saved_whole(load, tmp_path):
    fitted = load(adapter=None).fit(tickets(20), SCHEMA)
    fitted.save(tmp_path)
    assert sayso.load(tmp_path, threads=1).decide("Late.").answers == fitted.decide("Late.").answers
