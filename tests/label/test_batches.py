import random

import pytest

from sayso.label.batches import cut_batches
from sayso.tables import Row
from tests.label.labels import texts


@pytest.mark.parametrize("seed", range(5))
def test_batches_repeat_whichever_of_them_were_saved(seed):
    rng = random.Random(seed)
    states = rng.choices([*texts(400), None], weights=[1 / (i + 1) ** 2 for i in range(401)], k=8000)
    rows = [Row(i, (state,)) for i, state in enumerate(states + texts(200, seed))]

    def batches(known):
        seen, found = [], []
        for batch in cut_batches(rows, lambda row: row.cells[0], known.__contains__, 3):
            known.update(batch.states)
            seen += [row for row, _ in batch.rows]
            if batch.states:
                found.append(list(batch.states))
        assert seen == rows
        return found

    whole = batches(set())
    kept = rng.sample(whole, len(whole) // 2)
    assert batches({key for batch in kept for key in batch}) == [b for b in whole if b not in kept]
