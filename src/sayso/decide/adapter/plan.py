"""A prompt with cues as tokens: everything that does not depend on the state."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from sayso.checkpoint.tokenizer import Tokenizer
from sayso.decide.adapter.options import OptionPlan
from sayso.decide.adapter.prompt import CueBranch, CuePrompt
from sayso.decide.adapter.wording import framed
from sayso.decide.plan import Plan, make_plan
from sayso.decide.readers.reader import FieldGroup
from sayso.decide.states import encode_within, state_tokens
from sayso.errors import ContextError, SchemaError
from sayso.messages import show
from sayso.runtime.engine import Engine
from sayso.runtime.prefix_cache import Tokens
from sayso.runtime.tree import Tree, TreeBuilder


@dataclass(frozen=True, eq=False)
class Cue:
    """Where one field is read. Its rows count within the plan's `nodes`."""

    name: str
    row: int
    yes_no: bool
    options: OptionPlan | None  # None for a yes/no question, one with a single option, or if it is not scored
    count: int  # of options
    verifying: range  # per option, if they are verified: the row that says whether it is the answer


@dataclass(frozen=True, eq=False)
class CuePlan:
    group: FieldGroup
    prompt: CuePrompt
    opening: Tokens
    separator: Tokens
    tree: Tree  # hangs from the separator's last token
    nodes: Sequence[int]  # whose hidden states are read, by row
    depths: Sequence[int]  # by row: the deepest layer that is read there
    cues: Sequence[Cue]
    answers: Plan | None  # with no adapter: how to read each option's name

    @cached_property
    def length(self) -> int:
        """The context that it takes beside a state and its separator."""
        return len(self.opening) + int(self.tree.depths.max()) + 1

    def trunk(self, engine: Engine, text: str, truncate: bool) -> tuple[list[int], int]:
        context = engine.runtime.info.context
        return trunk_tokens(engine.tokenizer, text, self.prompt.separator, context, self.length, truncate)


def trunk_tokens(
    tokenizer: Tokenizer, text: str, separator: str, context: int, prompt: int, truncate: bool
) -> tuple[list[int], int]:
    """`state_tokens` with the separator's. They are tokenised together, unless the state has to be cut."""
    with suppress(ContextError):
        whole = framed(tokenizer, text, separator)
        return encode_within(tokenizer.encode_rest, whole, context - prompt, ContextError), 0
    ending = tokenizer.encode_rest(separator)
    state, cut = state_tokens(tokenizer, f" {text.strip()}", context, prompt + len(ending), truncate)
    return state + ending, cut


def make_cue_plan(engine: Engine, group: FieldGroup, prompt: CuePrompt) -> CuePlan:
    tokenizer, adapter, layers = engine.tokenizer, prompt.adapter, engine.runtime.info.layers
    branches = cast(tuple[CueBranch, ...], group.branches)
    opening = tuple(tokenizer.encode_prompt(prompt.opening))
    paths = [tuple(tokenizer.encode_rest(branch.cue)) for branch in branches]
    verifying: dict[str, range] = {}
    if adapter is None:
        asked = replace(prompt, branches=branches).with_answers(tokenizer, likelihood=group.likelihood)
        scored = group.scored or group.likelihood
        answers = make_plan(tokenizer, asked, likelihood=group.likelihood, cues=True, scored=scored)
        nodes, tree = list(answers.cues), answers.tree
    else:
        answers, builder = None, TreeBuilder()
        nodes = list(map(builder.add, paths))
        for branch in branches if group.scored else ():
            verifying[branch.name] = range(len(nodes), len(nodes) + len(branch.verifying))
            nodes += [builder.add(tokenizer.encode_rest(cue)) for cue in branch.verifying]
        tree = builder.build()
    yes_no_depth = adapter.header["yes_no_depth"] if adapter else layers
    deepest = layers if group.scored else max(group.layers, default=layers)  # heads alone let it stop early
    cues, depths = [], [yes_no_depth] * len(nodes)
    for row, (branch, path) in enumerate(zip(branches, paths, strict=True)):
        yes_no, options = branch.kind == "yes_no", None
        depths[row] = min(yes_no_depth if yes_no else layers, deepest)
        if group.scored and not yes_no and len(branch.options) > 1:
            states = _option_states(engine, branch, prompt.separator, len(opening) + len(path))
            options = OptionPlan(adapter, opening, states, path, branch.names, branch.kind == "scale")
        rows = verifying.get(branch.name, range(0))
        cues.append(Cue(branch.name, row, yes_no, options, len(branch.options), rows))
    separator = tuple(tokenizer.encode_rest(prompt.separator))
    return CuePlan(group, prompt, opening, separator, tree, nodes, depths, cues, answers)


def _option_states(engine: Engine, branch: CueBranch, separator: str, taken: int) -> tuple[Tokens, ...]:
    tokenizer, context = engine.tokenizer, engine.runtime.info.context

    def too_long(_: str) -> ContextError:
        return ContextError(
            f"Field {show(branch.name)}: with one of its options, the schema's prompt takes more than the "
            f"model's context of {context:,} tokens.",
            "Use fewer fields or shorter descriptions.",
        )

    texts: dict[Tokens, str] = {}
    for text in branch.options:
        whole = framed(tokenizer, text, separator)
        tokens = tuple(encode_within(tokenizer.encode_rest, whole, max(context - taken, 0), too_long))
        if tokens in texts:
            raise SchemaError(
                f"Field {show(branch.name)}: this model's tokenizer reads the options {show(texts[tokens])} and "
                f"{show(text)} as the same text.",
                "Reword one of them.",
            )
        texts[tokens] = text
    return tuple(texts)
