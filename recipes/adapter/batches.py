"""The order of training: an endless, seeded series of batches, each a few questions with some texts for each."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from recipes.adapter.tasks import Row, Task
from sayso.decide.adapter.wording import is_verified, option_text
from sayso.schema import Option, Question, YesNo

NO_SHARE = 0.6
"""The share of noes that an epoch takes. The loss corrects for it exactly, so a rare flag stays rare."""

_YES_NO_TEXTS, _CHOICE_TEXTS = 3, 12  # in a group. A Choice's texts share the cost of running its options
_MOST_OPTIONS, _VERIFIED = 16, 4
_SHARED_SHARE, _SHARED_TEXTS, _SHARED_FIELDS = 0.25, 8, 12  # of the texts; in one opening; the same
_CATCH_ALLS = ("other", "Other", "none of these", "something else", "none of the above", "miscellaneous")
_MAY_CATCH_ALL = re.compile(
    r"other|else|\bno|\bun|misc|neutral|general|sonst|ander|kein|otr[oa]|ningun", re.I
)


@dataclass(frozen=True)
class Group:
    name: str
    question: Question
    texts: list[str]
    gold: list[int]
    options: list[Option]  # those that are shown; none for a yes/no question
    shared: Mapping[str, Question] | None = None  # the fields in the opening, in the shared layout
    verified: list[list[int]] | None = None  # for each text, the options that are put as yes/no questions

    @property
    def cost(self) -> float:
        """In isolated cues. A shared one is about a third as long."""
        return (len(self.texts) + len(self.options)) / (3 if self.shared else 1)


def batches(tasks: Sequence[Task], size: int, seed: int) -> Iterator[tuple[float, list[Group]]]:
    """Each batch, with the epochs done so far. Its groups cost at least `size` in all."""
    batch: list[Group] = []
    for epoch in count():
        rng = random.Random(f"{seed} {epoch}")
        blocks = [
            block
            for task in tasks
            for block in _blocks(task, tasks, rng)
            if task.share == 1 or rng.random() < task.share
        ]
        rng.shuffle(blocks)
        for done, block in enumerate(blocks, 1):
            batch += block
            if sum(group.cost for group in batch) >= size:
                yield epoch + done / len(blocks), batch
                batch = []


def with_verified(batch: Sequence[Group], rng: random.Random) -> list[Group]:
    """Each text verifies its right option, which comes first, and a few wrong ones."""

    def chosen(gold: int, options: int) -> list[int]:
        return [gold, *rng.sample([i for i in range(options) if i != gold], min(options, _VERIFIED) - 1)]

    return [
        replace(group, verified=[chosen(gold, len(group.options)) for gold in group.gold])
        if group.shared is None and is_verified(group.options)
        else group
        for group in batch
    ]


def _blocks(task: Task, tasks: Sequence[Task], rng: random.Random) -> Iterator[list[Group]]:
    """Groups that must be in one batch: an isolated one by itself, or all that share an opening."""
    # Written texts that differ in one detail are neighbours, and teach most in one batch. So they are not shuffled.
    rows = task.rows if task.draw is None else rng.sample(task.rows, min(task.draw, len(task.rows)))
    yield from ([group] for group in _groups(rows, rng))
    for own in _parts(rows, _SHARED_TEXTS):
        schema = own[0].schema
        if rng.random() < _SHARED_SHARE and all(row.schema is schema for row in own):
            asked = sorted({name for row in own for name in row.gold})
            fields = {name: schema[name] for name in rng.sample(asked, min(len(asked), _SHARED_FIELDS))}
            own = [replace(row, gold={n: g for n, g in row.gold.items() if n in fields}) for row in own]
            if rng.random() < 0.3:  # other fields must not sway these
                neighbours = list(rng.choice(tasks).rows[0].schema.items())[:_SHARED_FIELDS]
                fields = dict(neighbours) | fields
            yield [replace(group, shared=fields) for group in _groups(own, rng)]


def _groups(rows: list[Row], rng: random.Random) -> Iterator[Group]:
    answers: dict[tuple[str, Question], list[tuple[str, int]]] = defaultdict(list)
    for row in rows:
        for name, gold in row.gold.items():
            if gold or not isinstance(row.schema[name], YesNo) or rng.random() < NO_SHARE:
                answers[name, row.schema[name]].append((row.text, gold))
    for (name, question), own in answers.items():
        for part in _parts(own, _YES_NO_TEXTS if isinstance(question, YesNo) else _CHOICE_TEXTS):
            texts, gold = map(list, zip(*part, strict=True))
            yield Group(name, question, texts, *_shown(question, gold, rng))


def _parts(items: list, size: int) -> list[list]:
    parts = max(round(len(items) / size), 1)
    return [items[len(items) * part // parts : len(items) * (part + 1) // parts] for part in range(parts)]


def _shown(question: Question, gold: list[int], rng: random.Random) -> tuple[list[int], list[Option]]:
    """The options to run, and each right one's place among them."""
    if isinstance(question, YesNo):
        return gold, []
    options = list(question.options)
    if question.ordered:
        return gold, options
    right, wrong = sorted(set(gold)), sorted(set(range(len(options))) - set(gold))
    kept = right + rng.sample(wrong, max(min(len(wrong), _MOST_OPTIONS - len(right)), 0))
    shown = [options[i] for i in kept]
    # Where no option is a catch-all, one sometimes takes a right option's place, or is added and is always wrong.
    if len(kept) > 4 and not any(_MAY_CATCH_ALL.search(option_text(o)) for o in shown) and rng.random() < 0.3:
        place = rng.randrange(len(right)) if rng.random() < 0.7 else len(shown)
        shown[place : place + 1] = [Option(rng.choice(_CATCH_ALLS))]
    return [kept.index(i) for i in gold], shown
