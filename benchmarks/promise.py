"""How often the error promise fails, in simulated fits whose true error is known; and how long solving takes.

    python benchmarks/promise.py [--fits 1000]
    python benchmarks/promise.py --solving 250 500 1000 2000 5000 10000

Each fit draws its examples from a made-up task, goes through the product's own estimating, and is then
judged on 100,000 fresh rows. It needs no model.
"""

import argparse
import time
from dataclasses import dataclass

import numpy as np

from sayso.decide.head import softmax
from sayso.learn.field_fit import fit_field
from sayso.learn.heads import FieldData
from sayso.learn.metrics import figures
from sayso.learn.promise import Promise
from sayso.learn.summary import measure_field, outcomes
from sayso.schema import Choice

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


def hidden_states(rows: int, options: int, width: int) -> FieldData:
    """Eight blocks of features, as a language model gives, whose variance falls off as a power law."""
    rng, size = np.random.default_rng(0), 8 * width
    centres = rng.standard_normal((options, size), np.float32) * np.float32(3 / np.sqrt(size))
    spread = np.arange(1, 257, dtype=np.float32)[:, None] ** -0.6
    factors = spread * rng.standard_normal((256, size), np.float32)
    labels = rng.integers(options, size=rows)
    features = rng.standard_normal((rows, size), np.float32) + centres[labels]
    features += rng.standard_normal((rows, 256), np.float32) @ factors
    scores = np.log(softmax(2 * (np.eye(options)[labels] + rng.normal(size=(rows, options)))))
    return FieldData(scores, features.reshape(rows, 8, width), labels, np.arange(rows), early_blocks=6)


def solving(counts: list[int], options: int, width: int) -> None:
    """All that a fit does for one field once its states have run. It is then judged on 2,000 other rows."""
    data, question = hidden_states(2000 + max(counts), options, width), Choice("", range(options))
    test = data.take(np.arange(2000))
    print(
        "| Labels | CPU seconds | ms a label | Accuracy | Log loss | Calibration error |\n"
        + "| --- " * 6
        + "|"
    )
    for count in counts:
        train, began = data.take(2000 + np.arange(count)), time.process_time()
        found = fit_field(train)
        measure_field(found, train, question)
        seconds, f = time.process_time() - began, figures(outcomes(test, answers=found.answers(test)))
        cells = " | ".join(f"{number:.3f}" for number in (f.accuracy, f.log_loss, f.calibration_error))
        print(f"| {count:,} | {seconds:.1f} | {1000 * seconds / count:.1f} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fits", type=int, default=1000, help="shared among the tasks")
    parser.add_argument(
        "--solving", type=int, nargs="+", metavar="LABELS", help="time one field's fit instead"
    )
    parser.add_argument("--options", type=int, default=7, help="with --solving")
    parser.add_argument("--width", type=int, default=1024, help="with --solving: of a hidden state")
    arguments = parser.parse_args()
    if arguments.solving:
        solving(arguments.solving, arguments.options, arguments.width)
        return
    fits = arguments.fits // len(WORLDS)
    print("| Task | Labels | Fits | Made a promise | Broke it | Mean share answered |\n" + "| --- " * 6 + "|")
    total = 0
    for seed, world in enumerate(WORLDS):
        rng = np.random.default_rng(seed)
        fresh, shares, broken = world.draw(100_000, rng), [], 0
        for _ in range(fits):
            found = fit_field(world.draw(world.labels, rng), Promise(MAX_ERROR))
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
