"""One field's branch below the state: what it has run, and the logits that it read there."""

from collections import deque
from collections.abc import Sequence

from sayso.arrays import Floats
from sayso.runtime.driver import Job
from sayso.runtime.logits import check_finite
from sayso.runtime.prefix_cache import Tokens, shared_length
from sayso.runtime.protocol import Prefix, Request
from sayso.runtime.tree import Tree

_KEPT_RUNS = 6


class OutOfTokensError(Exception):
    """A value was still going when its budget was spent."""


class OutOfContextError(Exception):
    """A value was still going when the model's context was full."""


class Branch:
    """A path is tokens after the state. It runs on the longest start of it that is in the KV cache."""

    def __init__(self, state: Prefix, context: int) -> None:
        self.state, self._context = state, context
        self.logits: dict[Tokens, Floats] = {}  # after each path of the last pass, and each drafted token
        self._runs: deque[tuple[Tokens, Prefix]] = deque(maxlen=_KEPT_RUNS)

    def fork(self) -> "Branch":
        forked = Branch(self.state, self._context)
        forked._runs += self._runs
        return forked

    def prefill(self, path: Tokens) -> Job[None]:
        """Run what many paths will begin with, and read nothing."""
        if path:
            reply = yield [Request(Tree.chain(path), self.state, keep=[len(path) - 1])]
            self._runs.append((path, reply.results[0].prefixes[0]))

    def run(self, paths: Sequence[tuple[Tokens, Tokens]]) -> Job[None]:
        """One pass over each path, and over a draft of how it goes on."""
        room = self._context - len(self.state)
        if any(len(path) > room for path, _ in paths):
            raise OutOfContextError
        paths = [(path, draft[: room - len(path)]) for path, draft in paths]
        reply = yield [self._request(path, draft) for path, draft in paths]
        self.logits = {}
        for (path, draft), result in zip(paths, reply.results, strict=True):
            check_finite(result.logits.max(axis=1))
            self.logits |= {path + draft[:count]: row for count, row in enumerate(result.logits)}
            self._runs.append((path + draft, result.prefixes[0]))

    def _request(self, path: Tokens, draft: Tokens) -> Request:
        starts = [(shared_length(path[:-1], tokens), prefix) for tokens, prefix in self._runs]
        shared, prefix = max([(0, self.state), *starts], key=lambda start: start[0])
        if len(prefix) > len(self.state) + shared:
            prefix = prefix.head(len(self.state) + shared)
        tree = Tree.chain([*path[shared:], *draft])
        read = range(len(path) - shared - 1, len(tree))
        return Request(tree, prefix, logits=read, keep=read[-1:])
