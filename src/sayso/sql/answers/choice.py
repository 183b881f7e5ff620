"""Chooses among the model's queries, and says how likely the choice is to be right.

A candidate's score is its log-probability plus a weight for each sign against it. Candidates that give the same
rows pool their scores, and compete in a softmax with each other and with "none is right".
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from sayso.sql.answers.evidence import query_signs, result_signs
from sayso.sql.answers.joins import idle_sources, repeats_rows, without
from sayso.sql.answers.query import Block, Query, Source
from sayso.sql.answers.question import Question
from sayso.sql.answers.repairs import Repairer
from sayso.sql.answers.weights import WEIGHTS
from sayso.sql.execute import QueryResult, Value

_MOST_RUNS = 8
_NEGLIGIBLE = 6.0  # a candidate whose score is this far behind the best is not run
_MOST_DROPS = 3
# Such words may be why a table is joined though the question does not name it: "who has bought anything?"
_RELATION = r"ha(?:s|ve|d|ving)|with|ever|at least|(?:any|some)(?:thing|one|body)?"


@dataclass(frozen=True)
class Candidate:
    sql: str  # in the database's names
    signs: Mapping[str, float]  # "log-probability" is one


def score(signs: Mapping[str, float]) -> float:
    return sum(WEIGHTS[sign] * count for sign, count in signs.items())


def candidates(
    drafts: Iterable[tuple[str, float]], repairer: Repairer, question: Question
) -> list[Candidate]:
    """Each draft repaired, and also without any join that nothing in it uses. The best is first."""
    found = []
    for draft, log_probability in drafts:
        query, signs = repairer.compiled(draft), Counter[str]()
        if query is None:
            continue
        query = repairer.corrected(query)
        for _ in range(_MOST_DROPS + 1):
            sql = query.contents.names.restore(repairer.finished(query).text)
            counts = signs + Counter(query_signs(query, question))
            found.append(Candidate(sql, {"log-probability": log_probability, **counts}))
            if not (
                idle := sorted(idle_sources(query), key=lambda each: len(question.words_in(each[1].table)))
            ):
                break
            signs[
                "drops a join that may filter" if _may_filter(query, *idle[0], question) else "drops a join"
            ] += 1
            if (query := repairer.edit(query, without(query, *idle[0]))) is None:
                break
    return sorted(found, key=lambda candidate: -score(candidate.signs))


def _may_filter(query: Query, block: Block, source: Source, question: Question) -> bool:
    selects = {"WHERE", "LIMIT"} & set(query.kinds) or any(each.aggregates for each in query.blocks)
    if not selects or question.says(_RELATION) or question.words_in(source.table):
        return True
    # The question may have its own word for the table: purchases, for orders.
    details = any(repeats_rows(query, block, other) for other in block.sources if other is not source)
    return details and question.has_stray_word([*query.contents.tables, *query.contents.owners])


@dataclass(frozen=True)
class Outcome:
    """A candidate after it has run, or has been passed over. Those with equal `rows` agree."""

    sql: str
    signs: Mapping[str, float]
    rows: Hashable
    columns: frozenset[Hashable] = frozenset()  # the cells of each, if it has run

    def overlaps(self, other: "Outcome") -> bool:
        """Whether one has the other's rows, with more columns."""
        small, large = sorted((self.columns, other.columns), key=len)
        return bool(small) and small < large


def outcomes(
    ranked: Sequence[Candidate], run: Callable[[str], QueryResult | str | None] | None, ordered: bool
) -> list[Outcome]:
    """`run` gives a result, the sign "fails", or None if it cannot tell. `ordered`: the rows' order matters."""
    results: dict[str, QueryResult | str | None] = {}
    found = []
    for candidate in ranked:
        close = score(candidate.signs) > score(ranked[0].signs) - _NEGLIGIBLE
        if run and close and candidate.sql not in results and len(results) < _MOST_RUNS:
            results[candidate.sql] = run(candidate.sql)
        result = results.get(candidate.sql)
        if isinstance(result, QueryResult):
            signs, rows, columns = list(result_signs(result)), _rows(result, ordered), _columns(result)
        else:
            signs, rows, columns = [result or "is not run"] if run else [], candidate.sql, frozenset()
        found.append(Outcome(candidate.sql, {**candidate.signs, **dict.fromkeys(signs, 1)}, rows, columns))
    return found


def _rows(result: QueryResult, ordered: bool) -> Hashable:
    """The same whatever the order of the columns, and the last digits of a sum."""
    rows = [sorted(map(_cell, row)) for row in result.rows]
    return result.cut, tuple(map(tuple, rows if ordered else sorted(rows)))


def _columns(result: QueryResult) -> frozenset[Hashable]:
    return frozenset(tuple(sorted(map(_cell, column))) for column in zip(*result.rows, strict=True))


def _cell(value: Value) -> str:
    return f"{float(value):.10g}" if isinstance(value, int | float | Decimal) else repr(value)


def choose(found: Sequence[Outcome], question: Question) -> tuple[str, float]:
    """The best query for the rows that have most support, and their probability."""
    scores = [score(outcome.signs) for outcome in found]
    top = max(*scores, WEIGHTS["none is right"])
    support: dict[Hashable, float] = {}
    for outcome, own in zip(found, scores, strict=True):
        support[outcome.rows] = support.get(outcome.rows, 0.0) + math.exp(own - top)
    best, _ = max(zip(found, scores, strict=True), key=lambda pair: (support[pair[0].rows], pair[1]))
    agreeing = {best.rows}
    if question.says("^who|^which"):  # the same customers are the same answer, with their ids or without
        agreeing |= {outcome.rows for outcome in found if outcome.overlaps(best)}
    total = sum(support.values()) + math.exp(WEIGHTS["none is right"] - top)
    return best.sql, sum(own for rows, own in support.items() if rows in agreeing) / total
