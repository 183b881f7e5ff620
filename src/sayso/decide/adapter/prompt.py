"""A schema in an adapter's words."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from sayso.checkpoint.adapter import Adapter
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.decide.adapter.wording import PromptFormat, described, in_words, option_name
from sayso.decide.prompt import Branch, Prompt, canonical_options, option_literal
from sayso.schema import Option, Question, Schema, YesNo

Kind = Literal["yes_no", "choice", "scale"]


@dataclass(frozen=True)
class AdapterBranch(Branch):
    """Its `cue` follows the state. Each of its `options` is run once, in the state's place."""

    kind: Kind
    names: tuple[str, ...]  # per option: its text without its description


@dataclass(frozen=True)
class AdapterPrompt(Prompt):
    """Words that only this adapter can read an answer from."""

    separator: str  # after the state
    adapter: Adapter


def write_adapter_prompt(
    adapter: Adapter, tokenizer: Tokenizer, schema: Schema, isolate: bool
) -> AdapterPrompt:
    words = PromptFormat(**adapter.header["prompt"])
    titles = {name: name for name in sorted(schema)} if isolate else _distinct_titles(schema)
    shared = None if isolate else {titles[name]: schema[name] for name in schema}
    branches = [
        _branch(name, words.cue(tokenizer, title, schema[name], isolate), schema[name])
        for name, title in titles.items()
    ]
    return AdapterPrompt(words.opening(tokenizer, shared), tuple(branches), words.separator(isolate), adapter)


def _branch(name: str, cue: str, question: Question) -> AdapterBranch:
    options = canonical_options(question)
    names = _distinct_names(options)
    kind: Kind = "yes_no" if isinstance(question, YesNo) else "scale" if question.ordered else "choice"
    return AdapterBranch(name, "", cue, tuple(map(described, names, options)), (), kind, names)


def _distinct_titles(schema: Schema) -> dict[str, str]:
    """In the shared layout a name is all that tells fields apart, and `a_b` reads as `a b`."""
    titles, taken = {}, set()
    for name in sorted(schema):
        title, count = name, 1
        while in_words(title) in taken:
            title = f"{name} {(count := count + 1)}"
        titles[name] = title
        taken.add(in_words(title))
    return titles


def _distinct_names(options: tuple[Option, ...]) -> tuple[str, ...]:
    """Options that would read alike, as `a_b` and `a b` or True and "yes", are spelled as in JSON."""
    names, literals = tuple(map(option_name, options)), tuple(map(option_literal, options))

    def texts(names: tuple[str, ...]) -> list[str]:
        return [text.strip() for text in map(described, names, options)]

    uses = Counter(plain := texts(names))
    names = tuple(
        name if uses[text] == 1 else literal
        for name, text, literal in zip(names, plain, literals, strict=True)
    )
    return names if len(set(texts(names))) == len(options) else literals
