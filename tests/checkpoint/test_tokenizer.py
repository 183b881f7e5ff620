import json
import re
from bisect import bisect_left
from random import Random

import pytest
import tokenizers
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.backends.loader import open_engine
from sayso.checkpoint.chat import ChatTemplate
from sayso.checkpoint.folder import FolderCheckpoint
from sayso.checkpoint.source import find_checkpoint
from sayso.checkpoint.tokenizer import Tokenizer, _any_of
from tests.backends.checks import refused
from tests.tiny import CHATML, tiny_tokenizer

CONTROL = ["<|im_end|>", "<|im_start|>", "<|end_of_text|>", "<|endoftext|>", "<think>", "</think>", "<s>"]
CONTROL += ["</s>", "<pad>", "<extra_id_0>"]
MARKER = "\U0010fffd"
FRAGMENTS = [
    *CONTROL,
    "<",
    "|",
    ">",
    "im_end",
    "<|im_",
    "＜|im_end|＞",
    "＜/s＞",
    MARKER,
    "0",
    "1",
    " ",
    "a",
    "在",
]
REAL = {"smol": "HuggingFaceTB/SmolLM2-135M-Instruct", "flan": "google/flan-t5-small"}


def written(folder, kind):
    (folder / "config.json").write_text(
        json.dumps(tiny_tokenizer(folder, kind, None if kind == "t5" else CHATML))
    )
    return FolderCheckpoint(kind, folder)


@pytest.fixture(scope="module", params=["bytes", "sentencepiece", "t5", *REAL])
def checkpoint(request, tmp_path_factory):
    if request.param in REAL:
        return find_checkpoint(REAL[request.param])
    return written(tmp_path_factory.mktemp(request.param), request.param)


@pytest.fixture(scope="module")
def tokenizer(checkpoint):
    return Tokenizer(checkpoint)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(parts=st.lists(st.sampled_from(FRAGMENTS), max_size=8))
def test_a_users_text_stays_text(checkpoint, tokenizer, parts):
    text, end = "x" + "".join(parts), min(tokenizer.end_tokens)
    tokens = tokenizer.encode_prompt(tokenizer.escape(text))
    assert tokens == tokenizer.encode(text) and max(tokens) < tokenizer.size
    assert not {tokenizer.piece(token) for token in tokens} & set(CONTROL)
    assert tokenizer.encode_prompt(tokenizer.escape(text) + tokenizer.piece(end)) == [*tokens, end]
    if "t5" not in checkpoint.name:  # T5's vocabulary cannot spell every text
        assert tokenizer.decode(tokens) == text


@pytest.mark.parametrize("text", ["Hello.", ' {"a": [1, 10]}\n\n', "在线 🙂 C++", "a < b | c > d", ""])
def test_an_ordinary_chat_has_transformers_tokens(checkpoint, tokenizer, text):
    theirs = transformers.AutoTokenizer.from_pretrained(checkpoint.folder)
    chat, user = ChatTemplate(checkpoint, tokenizer), {"role": "user", "content": text}
    if not chat.present:
        assert tokenizer.encode_prompt(chat.render([user])) == theirs(text).input_ids
        return
    turns = [{"role": "system", "content": "Be brief."}, user, {"role": "assistant", "content": text}, user]
    for messages in ([user], turns):
        expected = theirs.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        assert tokenizer.encode_prompt(chat.render(messages)) == expected


@pytest.mark.parametrize("checkpoint", ["bytes", "sentencepiece", "smol"], indirect=True)
def test_the_rest_of_a_prompt_gains_no_space(checkpoint):
    tokenizer = Tokenizer(checkpoint)
    for rest in ("refund", " refund", '"team": 1'):
        joined = tokenizer.decode(tokenizer.encode_prompt("Say:") + tokenizer.encode_rest(rest))
        assert joined == f"Say:{rest}"


def test_where_tokens_start_is_what_the_librarys_offsets_say(checkpoint, tokenizer):
    text = "Größe, naïve 在线🙂!  You charged me\n\ttwice: 12345. " * 20 + "Why?"
    library = tokenizers.Tokenizer.from_str(checkpoint.tokenizer_json)
    expected = [start for start, _ in library.encode(text, add_special_tokens=False).offsets]
    starts = tokenizer.starts(text)
    assert starts == sorted(starts) and len(starts) == len(tokenizer.encode(text))
    if tokenizer.byte_level:
        assert starts == expected
    for word in re.finditer(r"(?<=\S) (?=\S)", text):
        assert bisect_left(starts, word.start()) == len(tokenizer.encode(text[: word.start()]))


def test_tokens_that_begin_with_a_character(tokenizer):
    expected = {
        token
        for token in range(min(tokenizer.size, 2000))
        if tokenizer.decode([*tokenizer.encode("a"), token]).startswith(('a"', "a,"))
    }
    assert {token for token in tokenizer.beginning_with('",').tolist() if token < 2000} == expected != set()


def test_end_tokens_come_from_every_file(tmp_path):
    checkpoint = written(tmp_path, "bytes")
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [1, 99999]}')
    tokenizer = Tokenizer(checkpoint)
    assert {tokenizer.piece(t) for t in tokenizer.end_tokens} == {
        "<|im_end|>",
        "<|end_of_text|>",
        "<|im_start|>",
    }


def test_half_a_surrogate_pair_is_refused(tokenizer):
    with refused("not a valid character"):
        tokenizer.encode_prompt(tokenizer.escape("a\ud83d"))


@pytest.mark.parametrize(
    ("added", "template", "fits"),
    [("<image>", "", True), ("<image>", "<image>", False), ("parcels", "", False)],
)
def test_a_tokenizer_larger_than_the_model(edited, runtime, added, template, fits):
    folder = edited()
    larger = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    larger.add_tokens([added])
    larger.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(template + CHATML)
    if fits:
        tokenizer = open_engine(find_checkpoint(folder), runtime).tokenizer
        assert max(tokenizer.encode(added)) < runtime.info.vocabulary < tokenizer.size
    else:
        with refused("the model has only 448"):
            open_engine(find_checkpoint(folder), runtime)


def test_the_trie_matches_as_trying_each_word_does():
    random = Random(0)
    for _ in range(200):
        words = list({"".join(random.choices("<>|]^-\\a1", k=random.randint(1, 4))) for _ in range(12)})
        plain = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
        text = "".join(random.choices([*words, *"<|a"], k=30))
        assert re.findall(_any_of(words), text) == re.findall(plain, text)


def test_thousands_of_added_tokens_stay_text_and_make_a_small_pattern(edited):
    file, added = edited() / "tokenizer.json", [f"<unused{n}>" for n in range(6000)]
    inner = tokenizers.Tokenizer.from_file(str(file))
    inner.add_tokens(added)
    inner.save(str(file))
    tokenizer, text = Tokenizer(find_checkpoint(file.parent)), "<b><unused7><unused5999><unused6000>"
    assert tokenizer.size == inner.get_vocab_size()
    assert tokenizer.encode_prompt(text) == inner.encode(text, add_special_tokens=False).ids
    escaped = tokenizer.encode_prompt(tokenizer.escape(text))
    assert tokenizer.decode(escaped) == text and not set(escaped) & tokenizer.control.keys()
    assert len(tokenizer._control.pattern) + len(tokenizer._control_start.pattern) < 2000
