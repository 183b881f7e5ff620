"""An adapter's prompt as tokens: everything that does not depend on the state."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from sayso.decide.adapter.options import OptionPlan
from sayso.decide.adapter.prompt import AdapterBranch, AdapterPrompt
from sayso.decide.adapter.wording import framed
from sayso.decide.readers.reader import FieldGroup
from sayso.decide.states import encode_within, state_tokens
from sayso.errors import ContextError, SchemaError
from sayso.messages import show
from sayso.runtime.engine import Engine
from sayso.runtime.prefix_cache import Tokens
from sayso.runtime.tree import Tree, TreeBuilder


@dataclass(frozen=True, eq=False)
class Cue:
    """Where one field is read."""

    name: str
    node: int
    depth: int  # the layer that its scores come from, and the deepest that it runs
    yes_no: bool
    options: OptionPlan | None  # None for a yes/no question, one with a single option, or if it is not scored
    count: int  # of options


@dataclass(frozen=True, eq=False)
class AdapterPlan:
    group: FieldGroup
    prompt: AdapterPrompt
    opening: Tokens
    separator: Tokens
    tree: Tree  # hangs from the separator's last token
    cues: Sequence[Cue]

    @cached_property
    def length(self) -> int:
        """The context that it takes beside a state."""
        return len(self.opening) + len(self.separator) + int(self.tree.depths.max()) + 1

    def trunk(self, engine: Engine, text: str, truncate: bool) -> tuple[list[int], int]:
        """The state's tokens with the separator's, and how many were cut."""
        tokenizer, context = engine.tokenizer, engine.runtime.info.context
        state, cut = state_tokens(tokenizer, f" {text.strip()}", context, self.length, truncate)
        if not cut:
            joined = tokenizer.encode_rest(framed(tokenizer, text, self.prompt.separator))
            if len(joined) - len(self.separator) <= context - self.length:
                return joined, 0
        return [*state, *self.separator], cut


def make_adapter_plan(engine: Engine, group: FieldGroup, prompt: AdapterPrompt) -> AdapterPlan:
    tokenizer, builder, cues = engine.tokenizer, TreeBuilder(), []
    opening = tuple(tokenizer.encode_prompt(prompt.opening))
    for branch in cast(Sequence[AdapterBranch], group.branches):
        tokens, yes_no = tuple(tokenizer.encode_rest(branch.cue)), branch.kind == "yes_no"
        depth = prompt.adapter.header["yes_no_depth"] if yes_no else engine.runtime.info.layers
        options = None
        if group.scored and not yes_no and len(branch.options) > 1:
            states = _option_states(engine, branch, prompt.separator, len(opening) + len(tokens))
            options = OptionPlan(
                prompt.adapter, opening, states, tokens, branch.names, branch.kind == "scale"
            )
        cues.append(Cue(branch.name, builder.add(tokens), depth, yes_no, options, len(branch.options)))
    separator = tuple(tokenizer.encode_rest(prompt.separator))
    return AdapterPlan(group, prompt, opening, separator, builder.build(), cues)


def _option_states(engine: Engine, branch: AdapterBranch, separator: str, taken: int) -> tuple[Tokens, ...]:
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
