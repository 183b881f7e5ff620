"""Runs the comparisons with llama.cpp and PEFT on a tiny model. transformers takes llama.cpp's place."""

import contextlib
import re

import tokenizers
import transformers
from scipy.special import log_softmax

from tests.checkpoint.logits import transformers_logits
from tests.checkpoint.tiny_gguf import write_gguf


def test_gguf_parity(script, tiny_folder, tmp_path, monkeypatch):
    tokenizer = tokenizers.Tokenizer.from_file(str(tiny_folder / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder)

    def llama(tokens, content=None, **_):
        if content is not None:
            return {"tokens": tokenizer.encode(content).ids}
        logprobs = enumerate(log_softmax(transformers_logits(model, tokens)[-1]))
        return {
            "completion_probabilities": [{"top_logprobs": [{"id": n, "logprob": p} for n, p in logprobs]}]
        }

    monkeypatch.setattr("peers.llama_cpp", lambda _: contextlib.nullcontext(llama))
    file = write_gguf(tiny_folder, tmp_path / "tiny.gguf", "Q8_0")
    printed = script("gguf_parity.py", file, "--threads", 1)
    assert (
        "16 of 16 texts are equal" in printed and 0 < float(re.search(r"Mean KL (\S+),", printed)[1]) < 0.02
    )


def test_lora_parity(script, tiny_folder):
    printed = script("lora_parity.py", "--model", tiny_folder, "--threads", 1)
    from_peft, from_merged, from_base = map(float, re.findall(r": (\S+)\n", printed))
    assert max(from_peft, from_merged) < 1e-4 < 0.01 < from_base
