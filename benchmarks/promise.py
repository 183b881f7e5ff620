"""How often a promise fails, in simulated fits whose true error is known; and how long solving takes.

    python benchmarks/promise.py [--fits 1000]
    python benchmarks/promise.py --rare [--fits 1000]
    python benchmarks/promise.py --solving 250 500 1000 2000 5000 10000

Each fit draws its examples from a made-up task, goes through the product's own estimating, and is then
judged on tens of thousands of fresh rows. It needs no model.
"""

import argparse
import time
from dataclasses import dataclass, replace

import numpy as np

from sayso.decide.head import softmax
from sayso.learn.field_fit import fit_field
from sayso.learn.field_summary import measure_field, outcomes
from sayso.learn.heads import FieldData
from sayso.learn.metrics import figures
from sayso.learn.promise import Promise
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


RARE = 0.02
RARE_CASES = {  # random labels, chosen ones, and the promise
    "`min_recall` 0.9": (2000, 0, Promise(None, {1: 0.9})),
    "`max_error` 0.01": (900, 150, Promise(0.01)),
    "Both": (2000, 150, Promise(0.01, {1: 0.9})),
}


def flags(labels: np.ndarray, rng: np.random.Generator) -> FieldData:
    """A flag that the features show better than the model's own scores do, and neither shows well."""
    features = 2.2 * np.eye(4)[0] * labels[:, None] + rng.normal(size=(len(labels), 4))
    yes = 1.5 * (features[:, 0] + 0.7 * rng.normal(size=len(labels))) - 3.5
    scores = np.log(softmax(np.c_[np.zeros(len(labels)), yes]))
    return FieldData(scores, features[:, None].astype(np.float32), labels, np.arange(len(labels)))


def labelled_in_rounds(random: int, chosen: int, rng: np.random.Generator) -> FieldData:
    """A fit to the first 200 random rows, which later test the promise, chooses the likeliest cases of 3,000 more."""
    pool = flags((rng.random(random + 3000 * bool(chosen)) < RARE).astype(np.int64), rng)
    if not chosen:
        return pool
    logits = fit_field(pool.take(np.arange(200))).estimate.apply(pool)[random:]
    data = pool.take(np.r_[np.arange(random), random + np.argsort(logits[:, 0] - logits[:, 1])[:chosen]])
    groups = (
        np.r_[np.arange(random), rng.uniform(0, random, chosen)].argsort().argsort()
    )  # as a hash mixes them
    return replace(data, groups=groups, chosen=np.arange(len(data)) >= random)


def rare(fits: int) -> None:
    """Recall counts only the rows whose answer is yes, and not those that are merely abstained on."""
    headings = "Random labels | Chosen | Fits | Made it | Broke the recall | Broke the error | Mean recall | Answered"
    print(f"| Promise | {headings} |\n" + "| --- " * 9 + "|")
    for seed, (name, (random, chosen, promise)) in enumerate(RARE_CASES.items()):
        rng, made = np.random.default_rng(seed), []
        fresh = flags(np.repeat([0, 1], 15_000), rng)
        weights = np.where(fresh.labels, RARE, 1 - RARE) / 15_000
        for _ in range(fits):
            found = fit_field(labelled_in_rounds(random, chosen, rng), promise)
            if found.held_out is not None:
                _, answers, abstained = found.answers(fresh)
                answered, wrong = weights @ ~abstained, weights @ (~abstained & (answers != fresh.labels))
                made.append([answers[fresh.labels == 1].mean(), wrong / max(answered, 1e-9), answered])
        recall, error, answered = np.reshape(made, (-1, 3)).T
        cells = [
            (recall < 0.9).sum() if promise.min_recall else "",
            (error > promise.max_error).sum() if promise.max_error else "",
            f"{recall.mean():.2f}" if made and promise.min_recall else "",
            f"{answered.sum() / fits:.2f}",
        ]
        row = name, f"{random:,}", chosen, f"{fits:,}", int((answered > 0).sum()), *cells
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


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
    parser.add_argument(
        "--fits", type=int, default=1000, help="shared among the tasks; with --rare, for each"
    )
    parser.add_argument("--rare", action="store_true", help="test each promise on a flag with 2%% of yeses")
    parser.add_argument(
        "--solving", type=int, nargs="+", metavar="LABELS", help="time one field's fit instead"
    )
    parser.add_argument("--options", type=int, default=7, help="with --solving")
    parser.add_argument("--width", type=int, default=1024, help="with --solving: of a hidden state")
    arguments = parser.parse_args()
    if arguments.solving:
        solving(arguments.solving, arguments.options, arguments.width)
        return
    if arguments.rare:
        rare(arguments.fits)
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
                _, answers, abstained = found.answers(fresh)
                shares.append(1 - abstained.mean())
                broken += (answers != fresh.labels)[~abstained].mean() > MAX_ERROR
        print(
            f"| {world.name} | {world.labels} | {fits} | {len(shares)} | {broken} | {sum(shares) / fits:.2f} |"
        )
        total += broken
    print(f"\nThe promise failed in {total} of {fits * len(WORLDS)} fits.")


if __name__ == "__main__":
    main()
