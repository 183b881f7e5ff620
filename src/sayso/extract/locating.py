"""Finds the passages of a long text that bear on a form.

Each window is asked whether it gives each field. Any page has some name or date, so a passage counts for more the
more of the other fields it gives too, as far as the fields lie together in this text at all.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sayso.arrays import Scores
from sayso.decide.answers import Answer
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.long_text import Passage
from sayso.decide.survey import PIECE_TOKENS, Survey
from sayso.decide.windows import relevance, relevance_probes
from sayso.extract.fields import Field, Open, Record, presence_question
from sayso.extract.form import Form
from sayso.extract.layout import key_words
from sayso.runtime.driver import Job
from sayso.schema import Question, Schema, YesNo
from sayso.schema.question_dicts import words

# These are in log-odds.
_SURE = 4.0
_RARE_WORD = 0.4  # for each unit of a word's inverse window frequency
_ALL_WORDS = 2.5  # the most that a field's words add
_COHERENCE = 4.0  # the weight of a passage's other fields, were one passage the best for them all
_MARGIN = 0.5  # a smaller difference between two passages is noise
_BETTER_EDGES = 1.0  # about the most that a window gains once its edges are right
_SEEDS = 4
_STEM = 5  # letters


@dataclass(frozen=True)
class _Query:
    field: Field
    question: Question
    stems: frozenset[str]


class Locator:
    def __init__(self, decider: Decider, text: str, form: Form, settings: DecideSettings) -> None:
        self._queries = {f"q{number}": query for number, query in enumerate(_queries(form))}
        questions = {name: query.question for name, query in self._queries.items()}
        settings = replace(settings, calibrated=False)
        self._probes = relevance_probes(decider, questions, Schema(questions), settings)
        self.survey = Survey.of(decider, text, Schema(questions | dict(self._probes.values())), settings)
        self._text, self._windows = self.survey.text, self.survey.windows
        counts = Counter(stem for window in self._windows for stem in self._stems(window))
        self._rarity = {stem: math.log((len(self._windows) + 1) / (n + 0.5)) for stem, n in counts.items()}
        self._said: dict[Passage, Scores] = {}  # [queries]: the model's log-odds that it gives each
        self._usual, self._coherence = np.zeros(len(questions)), 0.0

    def locate(self) -> Job[tuple[Passage, dict[Field, dict[Passage, float]]]]:
        """The passage that gives the most, and for some fields, rivals to it, each with the log-odds in its favour."""
        for window, answers in zip(self._windows, (yield from self.survey.read()), strict=True):
            self._said[window] = self._log_odds(answers)
        self._usual = np.median(list(self._said.values()), axis=0)
        ranked, cores = sorted(self._windows, key=self._joint, reverse=True), list[Passage]()
        for seed in ranked:
            outdone = any(self._joint(core) > self._joint(seed) + _BETTER_EDGES for core in cores)
            if len(cores) < _SEEDS and not outdone and not any(overlap(seed, core) for core in cores):
                cores.append((yield from self._with_best_edges(seed)))
        best = max(cores, key=self._joint)
        others = [*cores, *(window for window in ranked if not contains(best, window))]
        gains = np.array([self._evidence(other) for other in others]) - self._evidence(best)
        self._coherence = _COHERENCE * float((gains.max(axis=0) <= _MARGIN).mean())
        gains += self._coherence * np.array([[self._breadth(each) - self._breadth(best)] for each in others])
        elsewhere: dict[Field, dict[Passage, float]] = {}
        for query, own in zip(self._queries.values(), gains.T, strict=True):
            for index in np.argsort(-own, kind="stable")[: 2 if isinstance(query.field, Open) else 1]:
                if own[index] > 0 and others[index] != best and not isinstance(query.field, Record):
                    elsewhere.setdefault(query.field, {})[others[index]] = float(own[index]) - _MARGIN
        return best, elsewhere

    def rest_of(self, array: Field, chosen: Sequence[Passage]) -> list[Passage]:
        """The windows that give items about as surely as the `chosen` passages do."""
        own = np.array([query.field is array for query in self._queries.values()])

        def gives(passage: Passage) -> float:
            others = float(np.maximum(self._evidence(passage)[~own], 0).sum()) / len(own)
            return float(self._said[passage][own].max()) + self._coherence * others

        least = max(map(gives, chosen)) - 2 * _MARGIN
        return [each for each in self._windows if self._said[each][own].max() > 0 and gives(each) > least]

    def onward(self, passage: Passage, first: Passage, last: Passage) -> Iterator[Passage]:
        """Where a list may run on past `passage`: a window up to its `first` item, and one from its `last`."""
        text, size = self._text, self.survey.size
        if passage.start and text.tokens(Passage(passage.start, first.start)) < PIECE_TOKENS:
            yield text.window_to(first, size)
        if passage.end < len(text.text) and text.tokens(Passage(last.end, passage.end)) < PIECE_TOKENS:
            yield text.window_from(last, size)

    def _with_best_edges(self, window: Passage) -> Job[Passage]:
        """Tries each paragraph of the window and its neighbours as the start, and then as the end."""
        near = [other for other in self._windows if overlap(other, window)]
        pieces = self._text.pieces(Passage(near[0].start, near[-1].end), PIECE_TOKENS)
        best = window
        for edge in ("start", "end"):
            moved = (best._replace(**{edge: getattr(piece, edge)}) for piece in pieces)
            tried = [each for each in moved if 0 < self._text.tokens(each) <= self.survey.room]
            for passage in tried:
                self._said[passage] = self._log_odds((yield from self.survey.ask(passage)))
            # To leave out a value costs more than to keep a paragraph of other text.
            least = max(map(self._joint, [best, *tried])) - 0.05
            best = max((each for each in [best, *tried] if self._joint(each) >= least), key=self._text.tokens)
        return best

    def _log_odds(self, answers: Mapping[str, Answer]) -> Scores:
        found = [
            relevance(
                query.question,
                answers[name],
                answers[self._probes[name][0]] if name in self._probes else None,
            )
            / (1 if isinstance(query.question, YesNo) else 2)  # an option's odds run higher
            for name, query in self._queries.items()
        ]
        return np.minimum(found, _SURE)

    def _evidence(self, passage: Passage) -> Scores:
        """[queries]: how much more than a usual window it gives each, by the model and by the field's own words."""
        stems = self._stems(passage)
        shared = [
            sum(self._rarity.get(stem, 0) for stem in sorted(q.stems & stems)) for q in self._queries.values()
        ]
        return np.asarray(
            self._said[passage] - self._usual + np.minimum(_RARE_WORD * np.array(shared), _ALL_WORDS)
        )

    def _joint(self, passage: Passage) -> float:
        return float(self._evidence(passage).mean())

    def _breadth(self, passage: Passage) -> float:
        return float(np.maximum(self._evidence(passage), 0).mean())

    def _stems(self, passage: Passage) -> frozenset[str]:
        return _stems(self._text.text[slice(*passage)])


def overlap(one: Passage, other: Passage) -> bool:
    return one.start < other.end and other.start < one.end


def contains(outer: Passage, inner: Passage) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end


def _queries(form: Form) -> Iterator[_Query]:
    for field in form.fields:
        named = f"{words(field.name)} {field.instructions}"
        if isinstance(field, Open):
            keys = " ".join(words(slot.key) for slot in field.slot.walk())
            yield _Query(field, presence_question(field.instructions or keys), _stems(f"{named} {keys}"))
        for variable in field.questions:
            question = variable.in_context(field)
            options = " ".join(o.shown for o in question.options[:20] if isinstance(o.shown, str))
            yield _Query(field, question, _stems(f"{named} {options}"))
    title = words(form.schema.get("title", ""))
    if form.root.parts and (about := form.task or title):
        yield _Query(form.root, presence_question(about), _stems(f"{title} {about}"))


def _stems(text: str) -> frozenset[str]:
    return frozenset(word[:_STEM] for word in key_words(re.sub(r"[_.]", " ", text)))
