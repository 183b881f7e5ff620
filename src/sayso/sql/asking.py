"""From a question to a query that compiles, and from there to rows."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from sayso.errors import ContextError, SaysoError
from sayso.generate.backtracking import backtrack
from sayso.generate.constraint import DeadEndError
from sayso.generate.generator import TextGenerator, generation_timing
from sayso.generate.guide import Guide
from sayso.generate.hypothesis import Hypothesis
from sayso.generate.results import GenerationTiming
from sayso.generate.session import Session
from sayso.generate.settings import GenerateSettings, given_keywords
from sayso.messages import joined, with_setting
from sayso.notebook import Grid
from sayso.runtime.driver import Job, Usage
from sayso.sql.answers.choice import Candidate, candidates, choose, outcomes
from sayso.sql.answers.contents import Contents, contents_of
from sayso.sql.answers.prompt import build_prompt
from sayso.sql.answers.question import Question
from sayso.sql.answers.refusals import asks_for_change, missing_subject
from sayso.sql.answers.repairs import Repairer
from sayso.sql.answers.search import query_of, search
from sayso.sql.constraint import QueryConstraint, Rejection, Schedule, check_settings
from sayso.sql.database import find_database, load_catalog, open_database
from sayso.sql.definitions import Table
from sayso.sql.execute import QueryResult, run_query
from sayso.sql.interface import CatalogSource, Database
from sayso.sql.sandbox import UnavailableError
from sayso.sql.settings import check_limit
from sayso.sql.verdict import Mode, excerpt, excerpts
from sayso.tables.column_types.readings import Conventions
from sayso.tables.table import ReadOptions, TableError

_TRIAL_ROWS, _TRIAL_SECONDS = 1000, 2.0  # for each candidate, and for all together
_MAX_QUESTION = 20_000


class QueryKeywords(TypedDict, total=False):
    """See docs/sql.md."""

    notes: str | None
    beams: int
    mode: Mode
    schedule: Schedule
    max_tokens_to_check: int
    max_tokens: int
    max_prompt_tokens: int


@dataclass(frozen=True)
class QuerySettings:
    notes: str = ""
    beams: int = 6
    mode: Mode = "guards"
    schedule: Schedule = "incremental"
    max_tokens_to_check: int = 4
    max_tokens: int = 200
    max_prompt_tokens: int = 8192

    @classmethod
    def of(cls, keywords: QueryKeywords) -> QuerySettings:
        return cls(**given_keywords(cls, keywords))

    def __post_init__(self) -> None:
        if not isinstance(self.notes, str):
            raise SaysoError(f"notes must be text, not a {type(self.notes).__name__}.", "Give a string.")
        check_settings(self.mode, self.schedule, self.max_tokens_to_check)
        check_limit("max_prompt_tokens", self.max_prompt_tokens, int, 1, 10**7)
        GenerateSettings(beams=self.beams, max_tokens=self.max_tokens)


class NoQueryError(SaysoError):
    """No query answers the question, or the model found none. `rejected` holds what it tried."""

    def __init__(self, cause: str, fix: str = "", rejected: Sequence[Rejection] = ()) -> None:
        super().__init__(cause, fix)
        self.rejected = list(rejected)


@dataclass(frozen=True)
class WrittenQuery:
    sql: str
    """It compiles and only reads."""
    probability: float
    """An estimate that its rows answer the question."""
    narrowed_to: list[str] | None
    """The tables that the model was shown, if the whole schema did not fit its prompt."""
    notices: list[str]
    """Sentences for the user, on whatever was narrowed, assumed or cut."""
    rejected: list[Rejection]
    """The model's top tokens that were refused, in order, including on attempts that it gave up."""
    usage: Usage
    timing: GenerationTiming

    def run(
        self,
        database: Any,
        *,
        max_rows: int | None = None,
        max_seconds: float = 10.0,
        max_memory_mb: int = 256,
        options: ReadOptions | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
    ) -> QueryAnswer:
        """`run_query` on a database, or on a copy of a table. It blocks until the rows are in."""
        with open_database(database, options, Conventions(decimal, date_order)) as opened:
            sql = opened.fit(self.sql)
            result = run_query(
                opened, sql, max_rows=max_rows, max_seconds=max_seconds, max_memory_mb=max_memory_mb
            )
        notices = list(dict.fromkeys([*self.notices, *opened.notices, *cut_notices(result)]))
        return QueryAnswer(**vars(replace(self, sql=sql, notices=notices)) | vars(result))


@dataclass(frozen=True)
class QueryAnswer(QueryResult, WrittenQuery):
    """A written query with its result."""

    def _grid(self) -> Grid:
        return Grid(self.columns, self.rows, [self.sql, *self.notices])


def cut_notices(result: QueryResult) -> list[str]:
    if result.cut is None:
        return []
    where = f"after row {len(result.rows):,}" if result.rows else "before its first row"
    keyword = {"rows": "max_rows", "time": "max_seconds", "memory": "max_memory_mb"}[result.cut]
    fix = with_setting(" Raise {} to see more.", keyword, f"--{keyword.replace('_', '-')}", " Ask for less.")
    return [joined(f"The result was cut {where} by the limit on {result.cut}.", fix)]


@dataclass(frozen=True)
class Drafts:
    """The queries that might answer a question, best first. None has run."""

    candidates: Sequence[Candidate]
    question: Question
    database: Database | None
    details: WrittenQuery  # all but the choice

    def best(self) -> WrittenQuery:
        """The choice without running anything."""
        return self._chosen(None)

    def agreed(self, max_seconds: float = 10.0, max_memory_mb: int = 256) -> WrittenQuery:
        """Tries the best few, briefly, and prefers the rows that they agree on. It blocks."""
        database, deadline = self.database, time.monotonic() + min(max_seconds, _TRIAL_SECONDS)
        assert database is not None

        def run(sql: str) -> QueryResult | str | None:
            if (seconds := deadline - time.monotonic()) < 0.001:
                return None
            try:
                result = run_query(
                    database,
                    database.fit(sql),
                    max_rows=_TRIAL_ROWS,
                    max_seconds=seconds,
                    max_memory_mb=max_memory_mb,
                )
            except UnavailableError:
                raise
            except TableError:
                # A doubtful column is for the user to settle, and no reason to prefer another query.
                return None
            except SaysoError:
                return "fails"
            return result if result.cut in (None, "rows") else None

        return self._chosen(run)

    def _chosen(self, run: Callable[[str], QueryResult | str | None] | None) -> WrittenQuery:
        sql, probability = choose(outcomes(self.candidates, run, self.question.wants_order), self.question)
        return replace(
            self.details, sql=self.database.fit(sql) if self.database else sql, probability=probability
        )


def check_question(question: str) -> None:
    if not isinstance(question, str) or not question.strip():
        raise SaysoError("There is no question.", "Give it as text, such as 'How many orders are open?'")
    if len(question) > _MAX_QUESTION:
        raise ContextError(
            f"The question has {len(question):,} characters, and the limit is {_MAX_QUESTION:,}.",
            "Shorten it.",
        )


def query_job(
    generator: TextGenerator,
    question: str,
    database: CatalogSource,
    settings: QuerySettings,
    on_reject: Callable[[Rejection], None] = lambda rejection: None,
) -> Job[Drafts]:
    """The job that drafts queries. This call reads the database and may block; the job runs nothing on it."""
    check_question(question)
    found = find_database(database)
    contents = contents_of(load_catalog(found or database), found.stored_texts() if found else None)
    asked = Question(question.strip(), settings.notes.strip(), contents.mentioned(question))
    prompt, shown = build_prompt(generator.engine, contents, asked, _prompt_budget(generator, settings))
    real = {contents.names[table.name]: table.name for table in contents.catalog.tables}
    narrowed_to = None if shown is None else [real[table.name] for table in shown]
    notices = [*(found.notices if found else ()), *_narrowing_notices(contents, shown, narrowed_to or [])]
    repairer, vocabulary = Repairer(contents, asked, settings.mode), generator.vocabulary
    rejected: list[Rejection] = []

    def record(rejection: Rejection) -> None:
        if rejection not in rejected:
            rejected.append(rejection)
            on_reject(rejection)

    constraint = QueryConstraint(
        contents.catalog,
        vocabulary,
        settings.mode,
        settings.schedule,
        settings.max_tokens_to_check,
        on_reject=record,
    ).checked_by(repairer)

    def check_answerable(best: Candidate | None, mass: float) -> None:
        if reason := missing_subject(asked, contents, rejected, best, mass, generator.engine):
            tables = excerpts([real[name] for name in contents.tables], 8)
            fix = f"Ask about {tables} in the words of their columns, or add notes that explain yours."
            raise NoQueryError(f"The database cannot answer that: {excerpt(reason, 200)}.", fix, rejected)

    def job() -> Job[Drafts]:
        began, session = time.perf_counter(), Session(generator.engine, prompt)
        info, guide = session.info, Guide(constraint, vocabulary)
        start = Hypothesis(
            guide, (), min(settings.max_tokens, info.context - (len(prompt) if info.causal else 1))
        )
        first = yield from session.prefill()
        if asks_for_change(question, first[0], vocabulary):
            cause = "That asks for a change to the database, and sayso only reads."
            raise NoQueryError(cause, "Ask a question about the data, such as which rows it would affect.")
        drafts = yield from search(session, start, first, settings.beams, contents.catalog.dialect)
        if not drafts:
            check_answerable(None, 0.0)
            drafts = [(yield from _backtracked(session, start, settings, rejected))]
        if not (ranked := candidates(drafts, repairer, asked)):
            raise _not_found(repairer.fault(drafts[0][0]), rejected)
        check_answerable(ranked[0], sum(math.exp(log_probability) for _, log_probability in drafts))
        timing = generation_timing(
            session, guide, began, len(generator.engine.tokenizer.encode(drafts[0][0]))
        )
        details = WrittenQuery("", 0.0, narrowed_to, notices, rejected, session.usage, timing)
        return Drafts(ranked, asked, found, details)

    return job()


def _prompt_budget(generator: TextGenerator, settings: QuerySettings) -> int:
    info = generator.engine.runtime.info
    reserved = min(settings.max_tokens, info.context // 2) if info.causal else 0
    return min(info.context - reserved, settings.max_prompt_tokens)


def _backtracked(
    session: Session, start: Hypothesis, settings: QuerySettings, rejected: list[Rejection]
) -> Job[tuple[str, float]]:
    """One query and its log-probability, for when every beam was doomed."""
    try:
        written = yield from backtrack(session, start, GenerateSettings(beams=2, length_penalty=0))
    except DeadEndError:
        raise _not_found(rejected[0].reason if rejected else "no token of the model fits", rejected) from None
    if written.finish_reason != "stop":
        first = f"; the first mistake was {rejected[0].reason}" if rejected else ""
        limit = with_setting("{}", "max_tokens", "--max-tokens", "the token limit")
        reason = joined("no attempt succeeded with ", limit, f" at {settings.max_tokens}{first}")
        raise _not_found(reason, rejected)
    return query_of(written), written.score or 0.0


def _not_found(reason: str, rejected: Sequence[Rejection]) -> NoQueryError:
    fix = "Reword the question with the database's own names, add notes, or use a larger model."
    return NoQueryError(joined("No valid query was found (", reason, ")."), fix, rejected)


def _narrowing_notices(contents: Contents, shown: list[Table] | None, names: list[str]) -> list[str]:
    if shown is None:
        return []
    part = f"{len(shown):,} of its {len(contents.tables):,} tables ({excerpts(names, 10)})"
    if len(shown[0].columns) < (width := len(contents.tables[shown[0].name].columns)):
        part = f"{len(shown[0].columns):,} of the {width:,} columns of {excerpts(names, 10)}"
    return [f"The schema is too large for the prompt, so the model saw only {part}."]
