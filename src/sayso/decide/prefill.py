"""A prompt's opening is run once, and then found in the prefix cache."""

from collections.abc import Iterable

from sayso.runtime.driver import Job, Usage
from sayso.runtime.meter import Meter
from sayso.runtime.prefix_cache import PrefixCache, Tokens
from sayso.runtime.protocol import Prefix, Request
from sayso.runtime.tree import Tree


def prefill(cache: PrefixCache, openings: Iterable[Tokens], meter: Meter) -> Job[dict[Tokens, Prefix]]:
    """The KV cache of each opening that is not empty. Those that are not cached share a pass."""
    found = {tokens: cache.get(tokens) for tokens in openings if tokens}
    prefixes = {tokens: prefix for tokens, prefix in found.items() if prefix is not None}
    meter.usage += Usage(tokens_cached=sum(map(len, prefixes)))
    if missing := [tokens for tokens in found if tokens not in prefixes]:
        reply = yield from meter.request([Request(Tree.chain(t), keep=[len(t) - 1]) for t in missing])
        for tokens, result in zip(missing, reply.results, strict=True):
            prefixes[tokens] = result.prefixes[0]
            cache.put(tokens, prefixes[tokens])
    return prefixes
