"""A schema in an adapter's words, with a cue for each field."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, cast

from sayso.checkpoint.adapter import Adapter
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.decide.adapter.untrained import untrained_format
from sayso.decide.adapter.wording import (
    PromptFormat,
    described,
    in_words,
    is_verified,
    option_name,
    verifying_cue,
)
from sayso.decide.prompt import Branch, Prompt, canonical_options, option_literal
from sayso.runtime.engine import Engine
from sayso.schema import Option, Schema, YesNo

Kind = Literal["yes_no", "choice", "scale"]


@dataclass(frozen=True)
class CueBranch(Branch):
    """Its `cue` follows the state. Each of its `options` is run once, in the state's place."""

    kind: Kind
    names: tuple[str, ...]  # per option: its text without its description
    verifying: tuple[str, ...] = ()  # per option, if they are verified: asks whether it is the answer


@dataclass(frozen=True)
class CuePrompt(Prompt):
    separator: str  # after the state
    adapter: Adapter | None  # the only one that can read it

    def with_answers(self, tokenizer: Tokenizer, *, likelihood: bool) -> Prompt:
        """For a model with no adapter, which answers with an option's name and a line break.

        Likelihood scoring runs no options, so there their descriptions go in the question.
        """
        branches = [
            Branch(
                b.name,
                _with_descriptions(tokenizer, b) if likelihood else b.cue,
                "",
                tuple(f" {tokenizer.escape(name)}" for name in b.names),
                ("\n",) * len(b.names),
            )
            for b in cast(tuple[CueBranch, ...], self.branches)
        ]
        return Prompt(self.opening, tuple(branches))


def _with_descriptions(tokenizer: Tokenizer, branch: CueBranch) -> str:
    if branch.kind == "yes_no" or branch.options == branch.names:  # a yes/no question has its own already
        return branch.cue
    question, end, _ = branch.cue.rpartition(PromptFormat.after_question)
    return f"{question} ({tokenizer.escape('; '.join(branch.options))}){end}"


def prompt_format(engine: Engine, adapter: Adapter | None) -> PromptFormat:
    return PromptFormat(**adapter.header["prompt"]) if adapter else untrained_format(engine.chat)


def write_cue_prompt(engine: Engine, adapter: Adapter | None, schema: Schema, isolate: bool) -> CuePrompt:
    words, tokenizer = prompt_format(engine, adapter), engine.tokenizer
    titles = {name: name for name in sorted(schema)} if isolate else _distinct_titles(schema)
    shared = None if isolate else {titles[name]: schema[name] for name in schema}
    branches = []
    for name, title in titles.items():
        question, options = schema[name], canonical_options(schema[name])
        names, verifying = _distinct_names(options), []
        kind: Kind = "yes_no" if isinstance(question, YesNo) else "scale" if question.ordered else "choice"
        if adapter and isolate and kind != "yes_no" and is_verified(options):
            verifying = [
                verifying_cue(tokenizer, title, question, *own) for own in zip(names, options, strict=True)
            ]
        cue, texts = words.cue(tokenizer, title, question, isolate), tuple(map(described, names, options))
        branches.append(CueBranch(name, "", cue, texts, (), kind, names, tuple(verifying)))
    return CuePrompt(words.opening(tokenizer, shared), tuple(branches), words.separator(isolate), adapter)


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
    uses = Counter(name.strip() for name in names)
    names = tuple(
        name if uses[name.strip()] == 1 else text for name, text in zip(names, literals, strict=True)
    )
    texts = {text.strip() for text in map(described, names, options)}
    return names if len(texts) == len(set(names)) == len(options) else literals
