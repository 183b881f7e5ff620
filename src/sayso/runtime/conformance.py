"""One routine that checks a runtime against the whole protocol."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sayso.arrays import Floats, Ints, ints
from sayso.errors import SaysoError
from sayso.runtime.protocol import Pick, Prefix, Request, Result, Runtime
from sayso.runtime.tree import ROOT, Tree

_SHORTEST_CONTEXT = 64
_LONG = 700  # past the blocks, batches and first allocations of the built-in runtimes

# Outside fp32, rounding can move a single row as far as a wrong port does. But it is small on average, and it
# scales nothing, so two more limits tell the two apart.
_ROW_ERROR_FP32, _ROW_ERROR, _ROW_ERROR_ALONE = 1e-3, 0.8, 0.5
_MEAN_ERROR, _MEAN_ERROR_ALONE = 0.15, 0.08
_SCALE_ERROR = 0.03


def check_runtime(
    runtime: Runtime, reference: Runtime | None = None, tolerance: float | None = None
) -> float:
    """Raise a `SaysoError` that names the first rule of the protocol that `runtime` breaks.

    Seeded random trees are run over cached prefixes, and every result is compared with the same tokens
    run alone as a plain chain. The chains run on `reference` if given, which also shows that the two
    compute the same model. For an adapter that the reference lacks, they run on `runtime`.

    `tolerance` bounds each row's largest difference over its largest expected magnitude. It defaults to
    0.001 in fp32. In other precisions the default is 0.8, or 0.5 with no reference, and also bounds each
    case's mean error and the scale of the outputs. Returns the largest error of a row.
    """
    if not isinstance(runtime, Runtime):
        raise SaysoError("A runtime needs `info` and `run`.", "See sayso.runtime.Runtime.")
    reference = runtime if reference is None else reference
    for fact in ("vocabulary", "layers", "width", "causal"):
        if getattr(runtime.info, fact) != getattr(reference.info, fact):
            raise SaysoError(f"The runtime and its reference differ in info.{fact}.", "Load the same model.")
    context = min(runtime.info.context, reference.info.context)
    if context < _SHORTEST_CONTEXT:
        raise SaysoError(f"The check needs a context of {_SHORTEST_CONTEXT} tokens or more, not {context}.")
    exact = runtime.info.precision == reference.info.precision == "fp32"
    default = _ROW_ERROR_FP32 if exact else _ROW_ERROR_ALONE if reference is runtime else _ROW_ERROR
    check = _Check(runtime, reference, default if tolerance is None else tolerance)
    _run_cases(check, min(_LONG, context - 24))
    if tolerance is None and not exact:
        check.require_only_rounding(_MEAN_ERROR_ALONE if reference is runtime else _MEAN_ERROR)
    return check.worst


@dataclass(frozen=True)
class _Cached:
    """A prefix, and the tokens that it should stand for."""

    tokens: tuple[int, ...] = ()
    prefix: Prefix | None = None
    split: int = 0  # how many of them an encoder read, or came before the adapter began
    adapter: str | None = None


_Probe = tuple[_Cached, Request]


def _run_cases(check: "_Check", long: int) -> None:
    ((first,),) = check.run("a chain with no prefix", check.prompt(19))
    (second,), (third,) = check.run("two requests with no prefix", check.prompt(1), check.prompt(33))
    if check.info.causal:
        check.run("a tree with no prefix", check.tree(_Cached(), 9))
    check.run("a tree over a prefix", check.tree(first, 12))
    mixed = [
        check.tree(first, 6),
        check.prompt(4),
        check.tree(second, 5),
        check.tree(first, 4, normalize=True),
    ]
    check.run("several prefixes in one pass", *mixed)

    text, request = check.tree(first, 10)
    (beams,) = check.run("kept branches", (text, replace(request, keep=[9, 2, 5, 9])))
    for _ in range(3):  # as in a beam search: some paths go on twice, and others are dropped
        steps = [check.chain(beams[index], 1) for index in (0, 0, 1, 2)]
        beams = [kept for (kept,) in check.run("steps on kept branches", *steps)][::-1]

    ((longer,),) = check.run("a chain over a prefix", check.chain(third, 7))
    shortest = 1 if check.info.causal else len(third.tokens)
    heads = [check.head(longer, length) for length in (shortest, len(longer.tokens) - 3, len(longer.tokens))]
    check.run("the head of a prefix", *(check.tree(head, 3) for head in heads))

    text, request = check.tree(first, 5)
    alone = [
        Request(request.tree, text.prefix, picks=request.picks),
        Request(request.tree, text.prefix, logits=[4, 0, 4]),
        Request(request.tree, text.prefix, hidden=[3, 1], layers=[1]),
        Request(request.tree, text.prefix, keep=[4]),
        Request(request.tree, text.prefix),
    ]
    for asking in alone:
        for kept in check.run("a request for one kind of result", (text, asking))[0]:
            check.run("a prefix kept with nothing read", check.chain(kept, 2))

    ((start,),) = check.run("a long prompt", check.prompt(long // 2))
    ((end,),) = check.run("a long chain over a prefix", check.chain(start, long - long // 2))
    check.run("a tree over a long prefix", check.tree(end, 4))
    text, request = check.tree(first, 6)
    wide = Tree(check.tokens(400), ints([ROOT] * 200 + list(range(200))))
    check.run("a wide tree", (text, check.request(wide, text, [0, 199, 200, 399])), (text, request))

    text, request = check.tree(first, 9)
    depths = [request.layers[node % len(request.layers)] for node in range(9)]
    check.run(
        "hidden states to several depths", (text, replace(request, picks=(), logits=(), hidden_depths=depths))
    )

    if check.info.causal and check.info.adapters:
        _run_adapter_cases(check, first)

    earlier = (first, second, longer, heads[1], beams[0], start)
    check.run("prefixes after later passes", *(check.chain(text, 2) for text in earlier))


def _run_adapter_cases(check: "_Check", start: _Cached) -> None:
    def adapted(probe: _Probe, adapter: str, node: int) -> _Probe:
        return probe[0], replace(probe[1], adapter=adapter, adapter_start=node)

    adapters = check.info.adapters
    for adapter in adapters:
        tree = check.tree(start, 8)
        check.run("an adapter beside the base weights", adapted(tree, adapter, 3), tree)
        ((kept,),) = check.run("an adapter with no prefix", adapted(check.prompt(11), adapter, 7))
        check.run("a tree over an adapted prefix", adapted(check.tree(kept, 4), adapter, 0))
    tree = check.tree(start, 7)
    check.run(
        "every adapter in one pass", *(adapted(tree, name, node) for name in adapters for node in (0, 4, 7))
    )


class _Check:
    def __init__(self, runtime: Runtime, reference: Runtime, tolerance: float) -> None:
        self.info, self.worst = runtime.info, 0.0
        self._runtime, self._reference, self._tolerance = runtime, reference, tolerance
        self._random = np.random.default_rng(0)
        self._layers = sorted({1, (self.info.layers + 1) // 2, self.info.layers}, reverse=True)
        self._known: dict[_Cached, tuple[Floats, Floats]] = {}
        self._errors: dict[str, list[float]] = defaultdict(list)  # by case: each row's relative L2 error
        self._scales: dict[str, list[float]] = defaultdict(list)  # by output: each row's relative norm
        self._case = ""

    def tokens(self, count: int) -> Ints:
        return self._random.integers(self.info.vocabulary, size=count)

    def request(self, tree: Tree, text: _Cached, nodes: Sequence[int]) -> Request:
        picks = [Pick(node, self.tokens(1 + index % 4)) for index, node in enumerate([*nodes, nodes[0]])]
        return Request(tree, text.prefix, picks, logits=nodes, hidden=nodes[::-1], layers=self._layers)

    def prompt(self, length: int) -> _Probe:
        return self.chain(_Cached(), length)

    def chain(self, text: _Cached, length: int) -> _Probe:
        request = self.request(Tree.chain(self.tokens(length)), text, [length - 1])
        return text, replace(request, keep=[length - 1])

    def tree(self, text: _Cached, size: int, *, normalize: bool = False) -> _Probe:
        parents = [ROOT, 0, 0, *(int(self._random.integers(ROOT, node)) for node in range(3, size))]
        tree = Tree(self.tokens(size), ints(parents))
        return text, replace(self.request(tree, text, list(range(size))[::-1]), normalize=normalize)

    def head(self, text: _Cached, length: int) -> _Cached:
        assert text.prefix is not None
        self._case = "the head of a prefix"
        head = text.prefix.head(length)
        self._require(len(head) == length, f"head({length}) has the length {len(head)}")
        return _Cached(text.tokens[:length], head, text.split)

    def run(self, case: str, *asked: _Probe) -> list[list[_Cached]]:
        """Run one pass and check all that it returns. Gives each request's kept prefixes."""
        self._case = case
        results = self._runtime.run([request for _, request in asked])
        self._require(len(results) == len(asked), f"{len(asked)} requests got {len(results)} results")
        # A result outlives later passes, so one that lies in a reused buffer must show as wrong.
        self._runtime.run([self.prompt(2)[1]])
        kept = [self._result(*pair, result) for pair, result in zip(asked, results, strict=True)]
        for result in results:  # the caller may change what it is given, and later passes must not notice
            for array in (*result.picks, result.logits, result.hidden):
                self._require(array.flags.writeable, "an array is read-only")
                array[...] = np.nan
        return kept

    def require_only_rounding(self, mean_error: float) -> None:
        """Judges all the rows that have been compared."""
        for case, errors in self._errors.items():
            self._case, mean = case, np.mean(errors)
            self._require(
                bool(mean <= mean_error),
                f"its rows are {mean:.3g} off on average, where rounding explains {mean_error}",
            )
        self._case = "all cases together"
        for output, scales in self._scales.items():
            scale = np.median(scales)
            self._require(
                bool(abs(scale - 1) <= _SCALE_ERROR),
                f"its {output} are {scale:.3g} times as large as a plain chain's",
            )

    def _result(self, text: _Cached, request: Request, result: Result) -> list[_Cached]:
        info, tree = self.info, request.tree
        shapes = {
            "logits": (result.logits, (len(request.logits), info.vocabulary)),
            "hidden": (result.hidden, (len(request.layers), len(request.hidden), info.width)),
        }
        for name, wanted, given in (
            ("picks", request.picks, result.picks),
            ("prefixes", request.keep, result.prefixes),
        ):
            self._require(len(given) == len(wanted), f"it gave {len(given)} {name}, not {len(wanted)}")
        for index, (pick, array) in enumerate(zip(request.picks, result.picks, strict=True)):
            shapes[f"picks[{index}]"] = (array, pick.tokens.shape)
        for name, (array, shape) in shapes.items():
            right = isinstance(array, np.ndarray) and array.dtype == np.float32 and array.shape == shape
            self._require(right, f"{name} must be a float32 NumPy array of shape {shape}")

        def at(node: int) -> _Cached:
            path = tree.path(node)
            tokens = (*text.tokens, *tree.tokens[path].tolist())
            if request.adapter is not None and node >= request.adapter_start:
                bare = (
                    text.split
                    if text.adapter
                    else len(text.tokens) + int((path < request.adapter_start).sum())
                )
                return _Cached(tokens, None, bare, request.adapter)
            return _Cached(tokens, None, 0 if info.causal else text.split or len(tree))

        for node, row in zip(request.logits, result.logits, strict=True):
            expected = self._plain(at(node))[0]
            self._compare(f"the logits of node {node}", row, expected)
            self._record("logits", row, expected)
        for pick, row in zip(request.picks, result.picks, strict=True):
            logits = self._plain(at(pick.node))[0]
            shift = np.logaddexp.reduce(logits.astype(np.float64)) if request.normalize else 0
            name = f"the {'normalized picks' if request.normalize else 'picks'} of node {pick.node}"
            error = self._compare(name, row, logits[pick.tokens] - shift, float(np.abs(logits).max()))
            self._errors[f"the picks of {self._case}"].append(error)  # a row has too few for an L2 error
        for layer, rows in zip(request.layers, result.hidden, strict=True):
            for (node, depth), row in zip(request.hidden_reads, rows, strict=True):
                if layer > depth:
                    continue
                expected = self._plain(at(node))[1][self._layers.index(layer)]
                self._compare(f"the hidden states of node {node} at layer {layer}", row, expected)
                self._record(f"hidden states at layer {layer}", row, expected)
        kept = [
            replace(at(n), prefix=prefix) for n, prefix in zip(request.keep, result.prefixes, strict=True)
        ]
        for new, prefix in zip(kept, result.prefixes, strict=True):
            self._require(
                len(prefix) == len(new.tokens), f"{len(new.tokens)} kept tokens count as {len(prefix)}"
            )
            self._require(prefix.nbytes >= 0, "a prefix's nbytes is negative")
        return kept

    def _plain(self, text: _Cached) -> tuple[Floats, Floats]:
        """The logits and hidden states after `text`, from a chain that runs alone."""
        if text not in self._known:
            tokens, prefix = text.tokens, None
            known = text.adapter is None or text.adapter in self._reference.info.adapters
            reference = self._reference if known else self._runtime
            if 0 < text.split < len(tokens):
                before = Request(Tree.chain(tokens[: text.split]), keep=[text.split - 1])
                tokens, prefix = tokens[text.split :], reference.run([before])[0].prefixes[0]
            last = [len(tokens) - 1]
            request = Request(
                Tree.chain(tokens),
                prefix,
                logits=last,
                hidden=last,
                layers=self._layers,
                adapter=text.adapter,
            )
            (result,) = reference.run([request])
            self._known[text] = result.logits[0].copy(), result.hidden[:, 0].copy()
        return self._known[text]

    def _compare(self, name: str, found: Floats, expected: Floats, scale: float | None = None) -> float:
        error = float(np.abs(found - expected).max()) / (scale or float(np.abs(expected).max()) or 1.0)
        allowed = f"the tolerance is {self._tolerance:g}"
        self._require(error <= self._tolerance, f"{name} are {error:.3g} off a plain chain's, and {allowed}")
        self.worst = max(self.worst, error)
        return error

    def _record(self, output: str, found: Floats, expected: Floats) -> None:
        """Rows are centred first, since an offset that all logits share would hide their differences."""
        if spread := float(expected.std()):
            self._errors[self._case].append(float((found - expected).std()) / spread)
            self._scales[output].append(float(found.std()) / spread)

    def _require(self, holds: bool, fault: str) -> None:
        if not holds:
            raise SaysoError(f"The runtime {self.info.name!r} fails on {self._case}: {fault}.")
