"""The order of training: an endless, seeded series of batches, each a few questions with some texts for each."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from recipes.adapter.prompt import option_text
from recipes.adapter.tasks import Row, Task
from sayso.schema import Question, YesNo

NO_SHARE = 0.5
"""The share of noes that an epoch takes. The loss corrects for it exactly, so a rare flag stays rare."""

_YES_NO_TEXTS, _CHOICE_TEXTS = 4, 9  # in a group. A Choice's texts share the cost of running its options
_MOST_OPTIONS = 14
_ROUNDS = (
    3  # in an epoch. Each has every schema but only some of its texts, so a short run prefills few states
)
_CATCH_ALLS = ("other", "Other", "none of these", "something else", "none of the above", "miscellaneous")
_MAY_CATCH_ALL = re.compile(
    r"other|else|\bno|\bun|misc|neutral|general|sonst|ander|kein|otr[oa]|ningun", re.I
)


@dataclass(frozen=True)
class Group:
    question: Question
    texts: list[str]
    gold: list[int]
    options: list[str]  # none for a yes/no question


def batches(tasks: Sequence[Task], size: int, seed: int) -> Iterator[tuple[float, list[Group]]]:
    """Each batch, with the epochs done so far. It has at least `size` texts and options in all."""
    batch: list[Group] = []
    for turn in count():
        rng = random.Random(f"{seed} {turn}")
        groups = [group for task in tasks for group in _groups(_rows(task, turn, seed), rng)]
        rng.shuffle(groups)
        for done, group in enumerate(groups, 1):
            batch.append(group)
            if sum(len(each.texts) + len(each.options) for each in batch) >= size:
                yield (turn + done / len(groups)) / _ROUNDS, batch
                batch = []


def _rows(task: Task, turn: int, seed: int) -> list[Row]:
    epoch, part = divmod(turn, _ROUNDS)
    rng = random.Random(f"{seed} {epoch} {task.name}")
    # Written texts that differ in one detail are neighbours, and teach most in one batch. So they are not shuffled.
    cut = rng.randrange(len(task.rows))
    rows = task.rows[cut:] + task.rows[:cut] if task.draw is None else rng.sample(task.rows, task.draw)
    return rows[len(rows) * part // _ROUNDS : len(rows) * (part + 1) // _ROUNDS]


def _groups(rows: list[Row], rng: random.Random) -> Iterator[Group]:
    answers: dict[Question, list[tuple[str, int]]] = defaultdict(list)
    for row in rows:
        for name, gold in row.gold.items():
            if gold or not isinstance(row.schema[name], YesNo) or rng.random() < NO_SHARE:
                answers[row.schema[name]].append((row.text, gold))
    for question, own in answers.items():
        parts = max(round(len(own) / (_YES_NO_TEXTS if isinstance(question, YesNo) else _CHOICE_TEXTS)), 1)
        for part in range(parts):
            texts, gold = map(
                list, zip(*own[len(own) * part // parts : len(own) * (part + 1) // parts], strict=True)
            )
            yield _group(question, texts, gold, rng)


def _group(question: Question, texts: list[str], gold: list[int], rng: random.Random) -> Group:
    if isinstance(question, YesNo):
        return Group(question, texts, gold, [])
    options = list(map(option_text, question.options))
    if question.ordered:
        return Group(question, texts, gold, options)
    right, wrong = sorted(set(gold)), sorted(set(range(len(options))) - set(gold))
    kept = right + rng.sample(wrong, max(min(len(wrong), _MOST_OPTIONS - len(right)), 0))
    shown = [options[i] for i in kept]
    # Where no option is a catch-all, one sometimes takes a right option's place, or is added and is always wrong.
    if len(kept) > 4 and not any(map(_MAY_CATCH_ALL.search, shown)) and rng.random() < 0.4:
        place = rng.randrange(len(right)) if rng.random() < 0.7 else len(shown)
        shown[place : place + 1] = [rng.choice(_CATCH_ALLS)]
    return Group(question, texts, [kept.index(i) for i in gold], shown)
