"""Seeded edits of queries: most break them, and the rest make valid SQL that nobody would write."""

import random
import re
from collections.abc import Iterator

_PIECE = re.compile(r"""'[^']*'|"[^"]*"|\[[^\]]*\]|`[^`]*`|[\w$]+|[<>=!|:-]+|\S""")


def mutations(queries: list[str], count: int, seed: int) -> Iterator[str]:
    rng = random.Random(seed)
    split = [_PIECE.findall(query) for query in queries if "--" not in query and "/*" not in query]
    for _ in range(count):
        pieces, donor = list(rng.choice(split)), rng.choice(split)
        for _ in range(rng.choice([1, 1, 2])):
            at, start = rng.randrange(len(pieces)), rng.randrange(len(donor))
            match rng.randrange(7):
                case 0 if len(pieces) > 3:
                    del pieces[at : at + rng.randint(1, 3)]
                case 1:
                    pieces[at:at] = donor[start : start + rng.randint(1, 4)]
                case 2:
                    pieces[at] = donor[start]
                case 3:
                    pieces[at] = rng.choice(pieces)
                case 4:
                    pieces[at] = f"( {' '.join(donor)} )"
                case 5:
                    pieces[at] = rng.choice(['"{}"', "[{}]", "'{}'", "( {} )"]).format(pieces[at])
                case _:
                    pieces[at:] = donor[start:]
        yield " ".join(pieces)
