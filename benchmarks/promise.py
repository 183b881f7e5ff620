"""How often the error promise fails, in simulated fits whose true error is known.

    python benchmarks/promise.py [--fits 1000]

Each fit draws its examples from a made-up task, goes through the product's own estimating, and is then
judged on 100,000 fresh rows. It needs no model.
"""

import argparse
from dataclasses import dataclass

import numpy as np

from sayso.decide.head import softmax
from sayso.learn.field_fit import fit_field
from sayso.learn.heads import FieldData

MAX_ERROR = 0.05
OPTIONS, WIDTH = 4, 12


@dataclass(frozen=True)
class World:
    name: str
    separation: float
    noise: float  # the share of labels that are wrong, however clear the state is
    labels: int

    def draw(self, rows: int, rng: np.random.Generator) -> FieldData:
        """Features in clusters, and a model whose scores are biased and overconfident."""
        truth = rng.integers(OPTIONS, size=rows)
        features = self.separation * np.eye(WIDTH)[truth] + rng.normal(size=(rows, WIDTH))
        logits = 3 * (features[:, :OPTIONS] + rng.normal(size=(rows, OPTIONS))) + 2 * np.arange(OPTIONS)
        labels = (truth + (rng.random(rows) < self.noise) * rng.integers(1, OPTIONS, size=rows)) % OPTIONS
        return FieldData(
            np.log(softmax(logits)), features[:, None].astype(np.float32), labels, np.arange(rows)
        )


WORLDS = [
    World("Easy", 3.5, 0, 300),
    World("Hard", 2.2, 0, 600),
    World("Hard, with 2% wrong labels", 2.8, 0.02, 1500),
    World("Easy, with 5.2% wrong labels, so no threshold is safe", 6, 0.052, 600),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fits", type=int, default=1000, help="shared among the tasks")
    fits = parser.parse_args().fits // len(WORLDS)
    print("| Task | Labels | Fits | Made a promise | Broke it | Mean share answered |\n" + "| --- " * 6 + "|")
    total = 0
    for seed, world in enumerate(WORLDS):
        rng = np.random.default_rng(seed)
        fresh, shares, broken = world.draw(100_000, rng), [], 0
        for _ in range(fits):
            found = fit_field(world.draw(world.labels, rng), MAX_ERROR)
            if found.held_out is not None:
                probabilities = softmax(found.estimate.apply(fresh))
                answered = probabilities.max(axis=1) >= found.threshold
                shares.append(answered.mean())
                broken += (probabilities.argmax(axis=1) != fresh.labels)[answered].mean() > MAX_ERROR
        print(
            f"| {world.name} | {world.labels} | {fits} | {len(shares)} | {broken} | {sum(shares) / fits:.2f} |"
        )
        total += broken
    print(f"\nThe promise failed in {total} of {fits * len(WORLDS)} fits.")


if __name__ == "__main__":
    main()
