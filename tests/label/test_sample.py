import random
from collections import Counter

import pytest
from scipy.stats import chisquare

from sayso.label.sample import DistinctDraw, draw


def test_every_ordered_draw_is_equally_likely():
    rng = random.Random(0)
    counts = Counter(tuple(draw(range(5), 2, rng)) for _ in range(10_000))
    assert len(counts) == 20
    assert chisquare(list(counts.values())).pvalue > 0.01


@pytest.mark.parametrize("size", [0, 1, 5, 100])
def test_a_distinct_draw_is_the_start_of_the_sorted_stream_without_its_repeats(size):
    rng = random.Random(size)
    rows = [(rng.random(), rng.randrange(40)) for _ in range(300)]
    drawn = DistinctDraw(size, lambda row: row[0])
    for row in rows:
        drawn.offer(row[1], row)
    assert [key for _, key in drawn.rows()] == list(dict.fromkeys(key for _, key in sorted(rows)))[:size]
