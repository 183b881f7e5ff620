"""Runs the comparisons with llama.cpp and PEFT on a tiny model. transformers takes llama.cpp's place."""

import contextlib
import re
import runpy
from pathlib import Path

import tokenizers
import transformers
from scipy.special import log_softmax

from tests.checkpoint.logits import transformers_logits
from tests.checkpoint.tiny_gguf import write_gguf

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_gguf_parity(tiny_folder, tmp_path, monkeypatch, capsys, one_thread):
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

    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setattr("peers.llama_cpp", lambda _: contextlib.nullcontext(llama))
    file = write_gguf(tiny_folder, tmp_path / "tiny.gguf", "Q8_0")
    monkeypatch.setattr("sys.argv", ["gguf_parity.py", str(file), "--threads", "1"])
    runpy.run_path(str(BENCHMARKS / "gguf_parity.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert (
        "16 of 16 texts are equal" in printed and 0 < float(re.search(r"Mean KL (\S+),", printed)[1]) < 0.02
    )


def test_lora_parity(tiny_folder, monkeypatch, capsys, one_thread):
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setattr("sys.argv", ["lora_parity.py", "--model", str(tiny_folder), "--threads", "1"])
    runpy.run_path(str(BENCHMARKS / "lora_parity.py"), run_name="__main__")
    from_peft, from_merged, from_base = map(float, re.findall(r": (\S+)\n", capsys.readouterr().out))
    assert max(from_peft, from_merged) < 1e-4 < 0.01 < from_base
