"""Pointing: which of some targets the model would copy, and how likely that is.

It is a best-first search over the model's tokens, where only those that go on with some target are allowed.
Each pass also runs a draft of how the target goes on, so most values take two passes.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from sayso.arrays import Floats
from sayso.extract.branch import Branch, OutOfTokensError
from sayso.extract.targets import Target, TokenIndex
from sayso.runtime.driver import Job
from sayso.runtime.logits import log_softmax
from sayso.runtime.prefix_cache import Tokens

DRAFT_TOKENS = 12
_BEAMS = 3
_WORTH_A_BEAM = 0.3  # of the likeliest open path's probability
_NEGLIGIBLE = 1e-4
_LEAST_KEPT = 0.05  # or the search would try every span of a text that lacks the value
# The rest of a word, and then any words that begin with a capital or a digit.
_ONWARD = re.compile(r"(?: ?\")?(?:[\w@+/()&-]|[.,:'](?=\w))*(?: [A-Z\d(&](?:[\w()&-]|[.,:'](?=\w))*)*")

Live = list[tuple[Target, int]]  # the targets that a path is the start of, each with its place


@dataclass
class Pointed:
    """One thing that the model may mean."""

    probability: float = 0.0  # among the targets
    support: float = 0.0  # that the model would have written it so, were it free
    places: Live = field(default_factory=list)  # the targets that were copied to mean it
    tokens: int = 0


@dataclass(frozen=True)
class _Path:
    tokens: Tokens
    live: Live
    probability: float = 1.0
    support: float = 1.0
    kept: float = 1.0  # the share of its probability that is left after its forced steps


@dataclass
class Pointer:
    branch: Branch
    index: TokenIndex
    encode: Callable[[str], Tokens]

    def point(self, text: str, targets: Sequence[Target], budget: float) -> Job[dict[Hashable, Pointed]]:
        """What may follow `text`: by each target's key or, for spans of a text, by their bytes."""
        found: dict[Hashable, Pointed] = defaultdict(Pointed)
        cue, paths = self.encode(text), [_Path((), [(target, 0) for target in targets])]
        while True:
            paths = self._extend(cue, paths, found)
            paths.sort(key=lambda path: -path.probability)
            ranked = [*sorted((pointed.probability for pointed in found.values()), reverse=True), 0.0, 0.0]
            # Different spellings add up, so a path need not be the likeliest to change the winner.
            if not paths or paths[0].probability < max(ranked[0] - ranked[1], 0.1 * ranked[0]):
                break
            if len(paths[0].tokens) >= budget:
                raise OutOfTokensError
            least = _WORTH_A_BEAM * paths[0].probability
            beams = [p for p in paths[:_BEAMS] if p.probability >= least and len(p.tokens) < budget]
            yield from self.branch.run([(cue + p.tokens, self._draft(p, budget)) for p in beams])
        total = sum(path.probability for path in paths) + sum(each.probability for each in found.values())
        for path in paths:
            keys = {target.key for target, _ in path.live}
            for key in keys - {None}:
                found[key].probability += path.probability / len(keys)
        for pointed in found.values():
            pointed.probability /= total or 1.0
        return found

    def _extend(self, cue: Tokens, paths: list[_Path], found: dict[Hashable, Pointed]) -> list[_Path]:
        """Follow each path as far as its logits are known. Returns those that need another pass."""
        waiting = []
        while paths:
            path = paths.pop()
            target, place = path.live[0]
            settled = target.key is not None and all(other.key == target.key for other, _ in path.live)
            if settled and place > len(target.lead):
                _add(found[target.key], path, path.live)
            elif (logits := self.branch.logits.get(cue + path.tokens)) is None:
                waiting.append(path)
            else:
                paths += self._step(path, logits, found)
        return waiting

    def _step(self, path: _Path, logits: Floats, found: dict[Hashable, Pointed]) -> list[_Path]:
        onward, closing = self._edges(path.live)
        scores = log_softmax(logits).astype(np.float64)
        edges = [*(scores[token] for token in onward), *(np.logaddexp.reduce(scores[t]) for t, _ in closing)]
        if not edges:
            return []
        allowed = np.logaddexp.reduce(edges)
        priors = [max(target.weight for target, _ in live) for live in onward.values()]
        priors += [max(target.ending(place) for target, place in live) for _, live in closing]
        odds = np.exp(np.array(edges) - allowed) * priors
        (first, place), support, kept = path.live[0], path.support, path.kept
        if place >= len(first.lead):
            support *= float(np.exp(allowed))
            if first.key is None and place > len(first.lead):
                # A span pays for each step that it forces, or "M" would win wherever the model meant "Malaysia".
                kept *= float(np.exp(allowed) * odds.sum() / max(target.weight for target, _ in path.live))
                kept = max(kept, _LEAST_KEPT)
        else:  # a number would come without a quote, so here only null counts against the targets
            null = self.index.beginning_with(first.lead[place:-1] + b"null")
            support *= max(1 - float(np.exp(scores[null]).sum()), 0.0)
        shares = (path.probability * kept / path.kept * odds / odds.sum()).tolist()
        for (_, ended), share in zip(closing, shares[len(onward) :], strict=True):
            by_key: dict[Hashable, Live] = defaultdict(list)
            for target, place in self._as_written(path, ended):
                inner = target.source.data[target.start : target.start + place - len(target.lead)]
                by_key[inner if target.key is None else target.key].append((target, place))
            weights = {key: max(target.weight for target, _ in own) for key, own in by_key.items()}
            for key, own in by_key.items():
                part = share * weights[key] / sum(weights.values())
                _add(found[key], _Path(path.tokens, own, part, support), own)
        least = _NEGLIGIBLE * sum(shares)
        return [
            _Path((*path.tokens, token), live, share, support, kept)
            for (token, live), share in zip(onward.items(), shares, strict=False)
            if share > least
        ]

    def _edges(self, live: Live) -> tuple[dict[int, Live], list[tuple[list[int], Live]]]:
        """The tokens that go on with some targets, and the sets of tokens that end some."""
        onward: dict[int, Live] = defaultdict(list)
        ended: dict[bytes, Live] = defaultdict(list)
        for target, place in live:
            ahead = target.ahead(place)
            for token, length in self.index.starts_of(ahead):
                onward[token].append((target, place + length))
            # A model joins the lines of an address with commas, and may write an escape's backslash by itself.
            extra = b"," if target.breaks_line(place) else b"\\" if ahead.startswith((b'"', b"\\")) else b""
            for token, _ in self.index.starts_of(extra if place >= len(target.lead) else b""):
                onward[token].append((target, place))
            for length in range(len(ahead) + 1):  # a token such as ." ends a value and closes it
                if target.ending(place + length):
                    for closer in target.closers:
                        ended[ahead[:length] + closer].append((target, place + length))
                if ahead[length : length + 1].isalnum():
                    break
        closing = [(self.index.beginning_with(data).tolist(), own) for data, own in ended.items()]
        target, place = live[0]
        opening = place <= len(target.lead) and target.lead.endswith(b'"')
        empty = self.index.beginning_with(target.lead[place:] + b'"').tolist() if opening else []
        for token in (*empty, *(token for tokens, _ in closing for token in tokens)):
            onward.pop(token, None)
        return onward, [(tokens, own) for tokens, own in closing if tokens]

    def _as_written(self, path: _Path, ended: Live) -> Live:
        """Of targets that differ only in case, those that were written exactly."""
        written = b"".join(self.index.pieces[token] for token in path.tokens)
        exact = [(t, place) for t, place in ended if t.source.text[slice(*t.span(place))].encode() in written]
        return exact or ended

    def _draft(self, path: _Path, budget: float) -> Tokens:
        target, place = path.live[0]
        if place < len(target.lead):
            return self.encode(target.lead[place:].decode())[:DRAFT_TOKENS]
        rest = target.rest(place, 200)
        if target.key is None:  # the more has been copied, the more is likely to follow
            words = re.match(rf"(?:\s*\S+){{0,{len(path.tokens) // 3}}}", rest)
            first = words.end() if words and len(path.tokens) > 5 else 0
            rest = rest[: match.end()] if (match := _ONWARD.match(rest, first)) else ""
        spelled = json.dumps(re.sub(r"\s+", " ", rest), ensure_ascii=False)[1:-1]
        return self.encode(spelled)[: int(min(DRAFT_TOKENS, budget - len(path.tokens) - 1))]


def _add(pointed: Pointed, path: _Path, places: Live) -> None:
    if total := pointed.probability + path.probability:
        pointed.support += (path.support - pointed.support) * path.probability / total
    if path.probability >= pointed.probability:
        pointed.places, pointed.tokens = places, len(path.tokens)
    pointed.probability = total
