"""In fp32, greedy and beam output equal transformers' own, token for token."""

import functools

import pytest
import torch
import transformers

import sayso
from sayso.checkpoint.source import find_checkpoint

SMOL, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"
PROMPTS = ["What is the capital of France?", "Translate to German: The weather is nice today, so we walk."]


@functools.cache
def theirs(name):
    folder = find_checkpoint(name).folder
    auto = transformers.AutoModelForSeq2SeqLM if name == T5 else transformers.AutoModelForCausalLM
    return auto.from_pretrained(folder, dtype=torch.float32), transformers.AutoTokenizer.from_pretrained(
        folder
    )


def reference(name, prompt, **settings):
    model, tokenizer = theirs(name)
    if name == T5:
        inputs = tokenizer(prompt, return_tensors="pt")
    else:
        messages = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    rows = model.generate(**inputs, do_sample=False, max_new_tokens=14, **settings).tolist()
    rows = [row[1 if name == T5 else inputs["input_ids"].shape[1] :] for row in rows]
    end = tokenizer.eos_token_id
    return [row[: row.index(end) + 1] if end in row else row for row in rows]


@pytest.fixture(scope="module", params=[SMOL, T5])
def model(request):
    yield request.getfixturevalue("smol") if request.param == SMOL else sayso.load(T5, precision="fp32")
    theirs.cache_clear()


@pytest.mark.parametrize("penalty", [1.0, 1.4])
@pytest.mark.parametrize("prompt", PROMPTS)
def test_greedy(model, prompt, penalty):
    ours = model.generate(prompt, max_tokens=14, repetition_penalty=penalty)
    assert [ours.token_ids] == reference(model.name, prompt, repetition_penalty=penalty)
    assert ours.text == theirs(model.name)[1].decode(ours.token_ids, skip_special_tokens=True)


@pytest.mark.parametrize(
    ("prompt", "length_penalty"), [(PROMPTS[0], 1.0), (PROMPTS[0], 0.0), (PROMPTS[1], 2.0)]
)
def test_beams(model, prompt, length_penalty):
    ours = model.generate(prompt, max_tokens=14, beams=3, results=3, length_penalty=length_penalty)
    expected = reference(
        model.name, prompt, num_beams=3, num_return_sequences=3, length_penalty=length_penalty
    )
    assert [one.token_ids for one in (ours, *ours.alternatives)] == expected


@pytest.mark.parametrize("beams", [1, 3])
def test_a_regex_ends_and_matches(model, beams):
    out = model.generate("Name a red fruit in two words.", regex="[a-z]+ [a-z]+", beams=beams, max_tokens=24)
    assert out.finish_reason == "stop"
    first, second = out.text.split(" ")
    assert (first + second).isalpha() and out.text.islower()
