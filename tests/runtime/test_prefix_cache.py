from dataclasses import dataclass

from sayso.runtime.prefix_cache import PrefixCache


@dataclass(frozen=True)
class Held:
    tokens: tuple[int, ...]
    nbytes: int = 10

    def __len__(self):
        return len(self.tokens)

    def head(self, length):
        return Held(self.tokens[:length])


def put(cache, *tokens, nbytes=10, shareable=False):
    cache.put(tokens, Held(tokens, nbytes), shareable=shareable)


def held(cache):
    return [token for token in range(9) if cache.get((token,))]


def test_the_least_recently_used_goes_first():
    for cache in (PrefixCache(max_entries=2), PrefixCache(max_bytes=25)):
        put(cache, 1)
        put(cache, 2)
        cache.get((1,))
        put(cache, 3)
        assert held(cache) == [1, 3]


def test_the_newest_stays_whatever_its_size():
    cache = PrefixCache(max_bytes=25)
    put(cache, 1)
    put(cache, 2, nbytes=1000)
    assert held(cache) == [2]


def test_a_prompt_is_found_whole_and_a_conversation_by_its_start():
    cache = PrefixCache()
    put(cache, 1, 2, 3, 4, 5)
    assert cache.get((1, 2, 3)) is None and cache.longest([1, 2, 3]) is None
    put(cache, 1, 2, 9, shareable=True)
    put(cache, 1, 2, 3, 8, shareable=True)
    assert cache.longest([1, 2, 3, 4, 5]) == Held((1, 2, 3))
    assert cache.longest([1]) == Held((1,))
    assert cache.longest([7]) is None and cache.longest([]) is None and cache.get((1, 2, 9)) is None


def test_a_later_turn_replaces_an_earlier_one():
    cache = PrefixCache()
    put(cache, 1, 2)
    put(cache, 1, 2, shareable=True)
    put(cache, 1, 2, 3, shareable=True)
    assert len(cache) == 2 and cache.get((1, 2)) == Held((1, 2))


def ask(cache, token, megabytes):
    """Whether the prompt was found. If not, it is stored."""
    if not (found := cache.get((token,)) is not None):
        put(cache, token, nbytes=megabytes << 20)
    return found


def test_one_offs_level_off_early_and_spare_a_prompt_in_use():
    cache = PrefixCache()
    assert [ask(cache, 0, 4), ask(cache, 0, 4)] == [False, True]
    for token in range(1, 200):
        ask(cache, token, 4)
        put(cache, token, token, nbytes=4 << 20, shareable=True)
    assert len(cache) == 1 + 128 // 4 and ask(cache, 0, 4)


def test_prompts_that_take_turns_and_long_conversations_are_all_kept():
    cache = PrefixCache()
    rounds = [[ask(cache, token, 10) for token in range(40)] for _ in range(3)]
    assert all(rounds[2])
    for token in range(10):
        put(cache, token, token, nbytes=50 << 20, shareable=True)
    assert all(cache.longest([token, token]) for token in range(10))
