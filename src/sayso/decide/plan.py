"""A prompt as a token tree, and the arithmetic from its logits to each option's score."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sayso.arrays import Floats, Ints, Scores, ints
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.decide.prompt import Branch, Prompt
from sayso.errors import SchemaError
from sayso.messages import show
from sayso.runtime.prefix_cache import Tokens, shared_length
from sayso.runtime.protocol import Pick
from sayso.runtime.tree import Tree, TreeBuilder


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything about a prompt that does not depend on the state.

    An *edge* is one continuation of a node: a token, or an option's end, which stands for every token
    that begins with its delimiter. An option's score is the sum over the edges on its path.
    """

    prefix: Tokens
    tree: Tree  # hangs from the state's last token
    picks: Sequence[Pick]
    likelihood: bool
    cues: Sequence[int]  # per field: the node after which its answer begins; empty unless asked for
    _edge_starts: Ints  # [edges], within the picks laid end to end
    _edge_picks: Ints  # [edges]
    _steps: Ints  # [steps, 2]: an option, and an edge on its path
    _field_ends: Ints  # [fields], within the options laid end to end

    @property
    def length(self) -> int:
        """The context that it takes beside a state."""
        return len(self.prefix) + int(self.tree.depths.max(initial=-1)) + 1

    def scores(self, picked: Sequence[Floats]) -> list[Scores]:
        """Per field, each option's log-probability: among the options, or with `likelihood` among all text."""
        scores = np.zeros(self._field_ends[-1])
        if picked:
            edges = np.logaddexp.reduceat(np.concatenate(picked).astype(np.float64), self._edge_starts)
            if not self.likelihood:
                firsts = np.searchsorted(self._edge_picks, np.arange(len(picked)))
                edges -= np.logaddexp.reduceat(edges, firsts)[self._edge_picks]
            np.add.at(scores, self._steps[:, 0], edges[self._steps[:, 1]])
        return np.split(scores, self._field_ends[:-1])


@dataclass
class _Fork:
    """A point in one field's options, where their tokens may diverge, and the options below it."""

    parent: int  # an ancestor's node
    tokens: list[int]  # from there to here; they are run only if something below is read
    depth: int
    options: list[int]


@dataclass
class _Planner:
    tokenizer: Tokenizer
    likelihood: bool
    builder: TreeBuilder = field(default_factory=TreeBuilder)
    picks: list[Pick] = field(default_factory=list)
    edge_sizes: list[int] = field(default_factory=list)
    edge_picks: list[int] = field(default_factory=list)
    steps: list[tuple[int, int]] = field(default_factory=list)
    options: int = 0

    def add(self, branch: Branch, *, cue: bool, scored: bool) -> int | None:
        """Add one field's nodes, depth first. Returns its cue's node if asked to."""
        stem, paths = branch_paths(self.tokenizer, branch)
        first = _Fork(-1, stem, 0, list(range(len(paths))))
        node = self.builder.add(first.tokens) if cue else None
        forks = [first] if scored else []
        while forks:
            forks += reversed(self._visit(forks.pop(), branch, paths))
        self.options += len(paths)
        return node

    def _visit(self, fork: _Fork, branch: Branch, paths: list[list[int]]) -> list[_Fork]:
        edges: dict[int | str, list[int]] = {}  # a next token or the closing delimiters -> options
        for option in fork.options:
            path = paths[option]
            edge = path[fork.depth] if fork.depth < len(path) else branch.delimiters[option]
            edges.setdefault(edge, []).append(option)
            if isinstance(edge, str) and len(edges[edge]) > 1:
                twins = " and ".join(show(branch.options[twin].strip()) for twin in edges[edge])
                raise SchemaError(
                    f"Field {show(branch.name)}: this model's tokenizer reads the options {twins} as the same text.",
                    "Reword one of them.",
                )
        parent, tokens = fork.parent, fork.tokens
        if self.likelihood or len(edges) > 1:
            parent, tokens = self.builder.add(tokens, parent), []
            self._pick(parent, edges)
        elif len(fork.options) > 1:  # one edge is extended in place, so a long common prefix stays linear
            tokens.append(paths[fork.options[0]][fork.depth])
            return [_Fork(parent, tokens, fork.depth + 1, fork.options)]
        return [
            _Fork(parent, [*tokens, edge], fork.depth + 1, options)
            for edge, options in edges.items()
            if isinstance(edge, int) and (self.likelihood or len(options) > 1)
        ]

    def _pick(self, node: int, edges: dict[int | str, list[int]]) -> None:
        continuing = [edge for edge in edges if isinstance(edge, int)]
        candidates = []
        for edge, options in edges.items():
            tokens = ints([edge]) if isinstance(edge, int) else self.tokenizer.beginning_with(edge)
            if isinstance(edge, str):
                tokens = tokens[~np.isin(tokens, continuing)]
            if not len(tokens):
                raise SchemaError(
                    f"This model has no token for {edge!r}, so it cannot answer in JSON.", "Use another."
                )
            self.steps += [(self.options + option, len(self.edge_sizes)) for option in options]
            self.edge_sizes.append(len(tokens))
            self.edge_picks.append(len(self.picks))
            candidates.append(tokens)
        self.picks.append(Pick(node, np.concatenate(candidates)))


def branch_paths(tokenizer: Tokenizer, branch: Branch) -> tuple[list[int], list[list[int]]]:
    """The tokens between the state and a field's options, and each option's tokens from there."""
    paths = [tokenizer.encode_rest(branch.cue + option) for option in branch.options]
    bare = tokenizer.encode_rest(branch.cue)
    start = min(shared_length(bare, path) for path in paths)  # an option may merge with the cue's end
    return tokenizer.encode_rest(branch.lead) + bare[:start], [path[start:] for path in paths]


def make_plan(
    tokenizer: Tokenizer, prompt: Prompt, *, likelihood: bool = False, cues: bool = False, scored: bool = True
) -> Plan:
    """A node is run only where options still diverge, or with `likelihood` all along each option.

    `cues` makes sure that each field's cue is run, for its hidden state. `scored=False` runs nothing else.
    """
    planner = _Planner(tokenizer, likelihood)
    nodes = [planner.add(branch, cue=cues, scored=scored) for branch in prompt.branches]
    return Plan(
        tuple(tokenizer.encode_prompt(prompt.opening)),
        planner.builder.build(),
        planner.picks,
        likelihood,
        [node for node in nodes if node is not None],
        ints(np.cumsum([0, *planner.edge_sizes])[:-1]),
        ints(planner.edge_picks),
        np.array(planner.steps, np.int64).reshape(-1, 2),
        ints(np.cumsum([len(branch.options) for branch in prompt.branches])),
    )
