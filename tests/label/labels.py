"""Rows to label, and the slow way to label them."""

import csv
import random
from pathlib import Path

from tests.learn.tickets import SCHEMA

WORDS = ["charged", "twice", "parcel", "late", "app", "café", "refund", "order", "calm", "furious", "start"]
ADDED = [*(name + end for name in SCHEMA for end in ("", "_probability")), "sayso_error"]


def texts(count: int, seed: int = 0) -> list[str]:
    """Distinct, and of many lengths."""
    rng = random.Random(seed)
    return [f"{' '.join(rng.choices(WORDS, k=rng.randint(3, 12)))} {i}" for i in range(count)]


def text_file(path: Path, rows: list[str]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "text"), *((f"{i:05}", text) for i, text in enumerate(rows))])
    return path


def read_back(path: Path) -> list[dict]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def decided(model, state) -> list:
    """The added cells, from `decide` alone."""
    team, urgent, anger = model.decide(state, SCHEMA).answers.values()
    level = ["calm", "annoyed", "furious"][anger.value]
    return [team.value, team.probability, urgent.value, urgent.probability, level, anger.probability, None]


class StopError(Exception):
    pass


def stop_after(rows: int):
    """A progress callback that breaks the run off."""

    def progress(done, total):
        if done >= rows:
            raise StopError

    return progress
