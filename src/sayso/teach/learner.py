"""The work that follows each label, for one schema: reading, testing, refitting, and choosing the next rows."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from sayso.arrays import Scores
from sayso.decide.fit import FittedField
from sayso.decide.head import softmax
from sayso.decide.prompt import canonical_options
from sayso.decide.readers.reader import Reader
from sayso.errors import SaysoError
from sayso.learn.active_learning import Pool, choose_rows
from sayso.learn.examples import Example
from sayso.learn.field_fit import FieldFit
from sayso.learn.promise import Promise
from sayso.learn.readings import FieldReadings, StateReader
from sayso.learn.sampling import POOL
from sayso.learn.trained_labels import read_trained_labels, untrained_labels
from sayso.tables.columns import folded
from sayso.teach.answers import AnswerCodes
from sayso.teach.draw import Drawn
from sayso.teach.progress import Measure, measure, progress
from sayso.teach.question import Doubt, QuestionLearner, Rows
from sayso.teach.trial import LAG, Trial

_CHUNK = 8, 2_000  # the texts and characters that are read before new labels are looked at
_PICKS = 40
_POOL_BYTES, _POOL_CHARACTERS, _LEAST_POOL = 256 << 20, 500_000, 100
_MOST_KNOWN = 500  # of the labelled texts, which the chooser steers away from

Text = TypeVar("Text", bound=Drawn | Example)


@dataclass(frozen=True)
class Learnt:
    """What other threads see. It is replaced whole."""

    fields: Mapping[str, FittedField] = field(default_factory=dict)
    progress: Sequence[dict[str, Any]] = ()
    doubts: Sequence[Doubt] = ()
    picks: Sequence[Drawn] = ()


class Learner:
    """One thread calls `read`, `test`, `learn` and `choose`. Any may call the rest."""

    def __init__(self, reader: Reader[Any], codes: AnswerCodes, promises: Mapping[str, Promise]) -> None:
        if not reader.traits.takes_fit:
            raise SaysoError("An exported scorer cannot be taught.", "Teach the model that it came from.")
        self.states, self.codes, self.promises = StateReader(reader, codes.schema), codes, promises
        self.readings: dict[str, FieldReadings] = {}
        self.questions = {
            name: QuestionLearner(self.states, self.readings, name, promises[name])
            for name in self.states.schema
        }
        self.learnt = Learnt()
        self._trained = read_trained_labels(reader.engine.checkpoint)
        self._usable: dict[str, bool] = {}
        self._measures: dict[str, tuple[object, Measure]] = {}
        self._heads: dict[str, FieldFit] = {}
        self._chosen_from: tuple[object, int] = None, 0
        each = 4 * len(self.states.layers) * reader.engine.runtime.info.width * (len(self.questions) + 3)
        self._pool_size = min(POOL, max(_POOL_BYTES // each, _LEAST_POOL))

    def digest(self, name: str, columns: Sequence[str]) -> str:
        """Of all that a promise about this question depends on."""
        states, engine = self.states, self.states.reader.engine
        branches = [
            replace(b, name="") for b in states.prompt.branches if b.name == name or not states.isolate
        ]
        model = (
            engine.checkpoint.fingerprint,
            engine.adapter and engine.adapter.name,
            engine.runtime.info.precision,
        )
        promise = self.promises[name].max_error, sorted(self.promises[name].min_recall.items())
        question = states.schema[name].instructions, canonical_options(states.schema[name])
        asked = model, states.prompt.opening, [vars(branch) for branch in branches], question, promise
        return hashlib.sha256(repr((asked, list(map(folded, columns)))).encode()).hexdigest()[:16]

    def usable(self, row: Drawn | Example) -> bool:
        """A fit cannot take a text that is too long to read at once, nor one that an encoder was trained on."""
        if row.text not in self._usable:
            schema = self.states.schema
            new = untrained_labels(Example("", row.text, dict.fromkeys(schema), schema), self._trained)
            self._usable[row.text] = len(new) == len(schema) and self.states.fits(row.text)
        return self._usable[row.text]

    @property
    def passed_over(self) -> int:
        return list(self._usable.values()).count(False)

    def read(self, rows: Iterable[Drawn | Example]) -> bool:
        """Reads a few of those that are new. Returns whether there were any."""
        texts = [row.text for row in _first((r for r in rows if r.text not in self.readings), 1, *_CHUNK)]
        self.readings.update(zip(texts, self.states.read(texts), strict=True))
        return bool(texts)

    def test(self, rows: Rows, trials: Mapping[str, Trial], exhausted: bool) -> dict[str, Trial]:
        settled = rows if exhausted else dict(list(rows.items())[:-LAG])
        return {
            name: own.test(rows, settled, trials[name], exhausted) for name, own in self.questions.items()
        }

    def learn(
        self, rows: Rows, trials: Mapping[str, Trial], random_left: int, check: Callable[[], None]
    ) -> None:
        """Call it once the `trials` are on disk, since it shows what came of them. `check` may end it early."""
        shown = []
        for name, own in self.questions.items():
            check()
            trial, ids = trials[name], self.codes.ids[name]
            own.refit(rows, trial)
            if (source := (own.head, trial.counted)) != self._measures.get(name, (None,))[0]:
                self._measures[name] = source, measure(own, rows, trial, ids)
            owner = dict(zip(("field", "option"), self.codes.owners[name], strict=True))
            shown.append(owner | progress(own, rows, trial, self._measures[name][1], ids, random_left))
        heads = {name: own.head for name, own in self.questions.items() if own.head}
        if heads != self._heads:
            fields = {name: head.fitted(self.states.layers) for name, head in heads.items()}
            self._heads, self.learnt = heads, replace(self.learnt, fields=fields)
        doubts = sorted(
            (d for own in self.questions.values() for d in own.doubts), key=lambda d: d.label_probability
        )
        self.learnt = replace(self.learnt, progress=shown, doubts=doubts)

    def pool(self, choosable: Iterable[Drawn], done: Rows) -> list[Drawn]:
        free = (row for row in choosable if row.key not in done and self.usable(row))
        return _first(free, _PICKS, self._pool_size, _POOL_CHARACTERS)

    def choose(self, pool: Sequence[Drawn], taught: Sequence[str]) -> bool:
        """Picks among the rows that have been read, if there is a new head or more of them. Returns whether it did."""
        fields, read = self.learnt.fields, [row for row in pool if row.text in self.readings]
        left = {row.key for row in read}.intersection(pick.key for pick in self.learnt.picks)
        heads, size = self._chosen_from
        current = fields is heads and len(read) <= 1.25 * size and len(left) >= min(_PICKS // 2, len(read))
        if current or not read:
            return False
        readings = [self.readings[text] for text in (*(row.text for row in read), *taught[-_MOST_KNOWN:])]
        found = Pool.of(self.states, fields, readings, list(self.questions))
        picks = [read[i] for i in islice(choose_rows(found, range(len(read), len(readings))), _PICKS)]
        self._chosen_from, self.learnt = (fields, len(read)), replace(self.learnt, picks=picks)
        return True

    def suggestion(self, reading: FieldReadings | None) -> dict[str, Any] | None:
        if reading is None:
            return None
        fields, answered = self.learnt.fields, dict[str, tuple[int, Scores]]()
        for name in self.questions:
            logits, scores = self.states.logits(fields, name, [reading]), reading[name].scores[np.newaxis]
            if name in fields:
                answered[name] = int(fields[name].answers(scores, logits)[0][0]), softmax(logits)[0]
            elif self.states.reader.traits.reads_questions:
                answered[name] = int(logits.argmax()), softmax(logits)[0]
        return self.codes.suggestion(answered)


def _first(rows: Iterable[Text], least: int, most: int, characters: int) -> list[Text]:
    """Fewer than the `most` if they are long."""
    found = []
    for row in islice(rows, most):
        found.append(row)
        if (characters := characters - len(row.text)) <= 0 and len(found) >= least:
            break
    return found
