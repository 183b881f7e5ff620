"""Questions that no query answers. A checked model always writes some query, so these are told by other signs."""

import math
import re
from collections.abc import Sequence

import numpy as np

from sayso.arrays import Floats, ints
from sayso.generate.vocabulary import Vocabulary
from sayso.runtime.engine import Engine
from sayso.runtime.protocol import AdaptableRuntime
from sayso.sql.answers.choice import Candidate
from sayso.sql.answers.contents import Contents
from sayso.sql.answers.question import Question, stem
from sayso.sql.answers.search import likeliest
from sayso.sql.answers.values import STOP_WORDS, name_words, words
from sayso.sql.constraint import Rejection

_STATEMENTS = ("delete", "update", "insert", "drop", "alter", "truncate", "create", "replace")
_POLITE = r"^\W*(?:(?:please|kindly|now|(?:can|could|would|will) you|i (?:want|need) (?:you )?to)\W+)*"
_DESTROYS = r"(?:delete|erase|wipe|truncate|(?:drop|alter) (?:the )?(?:\w+ )?(?:table|column|view))\s"
_CHANGES = (
    r"(?:remove|drop|update|insert|add(?! up)|set|change|rename|mark|cancel|clear|replace|raise|reduce)\s"
)
# How likely the model is to begin a statement that writes, after a verb of change and after any other question.
_WRITES_AFTER_VERB, _WRITES = 0.05, 0.6
_GUESSING = 0.09  # the probability of all its queries together
_SETTLING = 0.4  # the same, where it wanted a name that does not exist
_DOUBTING, _LOST = 0.12, 0.01  # the same, where it reads or computes something that the schema never names
_RELATED, _MOST_WORDS = 0.17, 1000  # a cosine; and a schema with more words has one near anything
_ARITHMETIC = re.compile(r'[\w")](?<!SELECT) ?[-+*/] ?[\w"(]|CASE')


def asks_for_change(question: str, logits: Floats, vocabulary: Vocabulary) -> bool:
    """`logits` are for the query's first token. They serve in any language."""
    writes = 0.0
    for token, log_probability in zip(*likeliest(logits, 16), strict=True):
        piece = vocabulary.bytes_of([token]).decode(errors="replace").strip().lower()
        writes += math.exp(log_probability) * (bool(piece) and any(s.startswith(piece) for s in _STATEMENTS))
    if re.match(_POLITE + _DESTROYS, question, re.IGNORECASE):
        return True
    return writes > (_WRITES_AFTER_VERB if re.match(_POLITE + _CHANGES, question, re.IGNORECASE) else _WRITES)


def missing_subject(
    question: Question,
    contents: Contents,
    rejected: Sequence[Rejection],
    best: Candidate | None,
    mass: float,
    engine: Engine,
) -> str | None:
    """Why the database cannot answer, if that is so. `mass` is the probability of all the model's queries."""
    names = [*contents.tables, *contents.owners]
    names += [question.notes] if question.notes else []  # they may explain any word
    known = {stem(word)[:4] for name in names for word in name_words(name)}
    # A revenue needs no column of its own.
    computes = best is not None and _ARITHMETIC.search(re.sub(r"'[^']*'", "", best.sql))
    for rejection in rejected if mass < _SETTLING and not computes else ():
        if wanted := re.fullmatch(r"no such (?:table|column): (?:\w+\.)?(\w+)", rejection.reason):
            new = [w for w in name_words(wanted[1]) if w not in STOP_WORDS and stem(w)[:4] not in known]
            if new and all(map(question.words_in, new)):
                return f"it has no table or column like '{wanted[1]}'"
    if mass < (_LOST if computes else _DOUBTING) and (topic := _unknown_topic(question, known)):
        return f"it has nothing on '{topic}'"
    if best is None or question.mentions(names):
        return None
    in_vain = "seeks what is nowhere" in best.signs and not question.says("^who")
    if mass < _GUESSING or in_vain or _is_unrelated(question, names, engine):
        return "the question names none of its tables, columns or values"
    return None


def _unknown_topic(question: Question, known: set[str]) -> str | None:
    """A topic with no word of a name or of a stored value. `known` has the first letters of the names' words."""
    values = {word for match in question.matches for word in words(match.value)}
    for topic in question.topics:
        if not any(word in values or stem(word)[:4] in known for word in words(" ".join(topic))):
            return topic[0]
    return None


def _is_unrelated(question: Question, names: Sequence[str], engine: Engine) -> bool:
    """Whether an English question's subject is far from every word of the schema, among the model's output embeddings.

    That tells trucks from buyers, where there are customers.
    """
    runtime, asked = engine.runtime, question.subject
    if not isinstance(runtime, AdaptableRuntime) or not asked:
        return False
    size = runtime.info.vocabulary
    mean = runtime.output_rows(np.arange(0, size, max(size // 512, 1))).mean(axis=0)

    def embedded(own_words: Sequence[str]) -> Floats:
        tokens = [ints(engine.tokenizer.encode(f" {word}")) for word in own_words]
        rows = np.array([runtime.output_rows(own).mean(axis=0) - mean for own in tokens])
        return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))

    known = sorted({word for name in names for word in re.findall(r"[^\W_]+", name)} - STOP_WORDS)
    return 0 < len(known) <= _MOST_WORDS and bool((embedded(asked[:64]) @ embedded(known).T).max() < _RELATED)
