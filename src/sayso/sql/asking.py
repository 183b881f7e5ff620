"""From a question to a query that compiles, and from there to rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from sayso.errors import ContextError, SaysoError
from sayso.generate.constraint import DeadEndError
from sayso.generate.generator import TextGenerator
from sayso.generate.results import GenerationTiming
from sayso.generate.settings import GenerateSettings, given_keywords
from sayso.messages import joined, with_setting
from sayso.notebook import Grid
from sayso.runtime.driver import Job, Usage
from sayso.sql.catalog import Catalog
from sayso.sql.checker import Checker
from sayso.sql.constraint import QueryConstraint, Rejection, Schedule, check_settings
from sayso.sql.database import find_database, load_catalog, open_database
from sayso.sql.definitions import Table
from sayso.sql.execute import QueryResult, run_query
from sayso.sql.interface import CatalogSource, Database
from sayso.sql.prompt import build_prompt
from sayso.sql.settings import check_limit
from sayso.sql.values import matching_values
from sayso.sql.verdict import Mode, excerpts
from sayso.tables.column_types.readings import Conventions
from sayso.tables.table import ReadOptions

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
    beams: int = 4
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
    """The model wrote nothing that compiles. `rejected` holds what it tried."""

    def __init__(self, cause: str, fix: str = "", rejected: Sequence[Rejection] = ()) -> None:
        super().__init__(cause, fix)
        self.rejected = list(rejected)


@dataclass(frozen=True)
class WrittenQuery:
    sql: str
    """It compiles and only reads. Whether it answers the question is for the reader to judge."""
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


def question_prompt(
    generator: TextGenerator, question: str, database: CatalogSource, settings: QuerySettings
) -> tuple[Catalog, list[int], list[Table] | None]:
    """The schema, the prompt's tokens, and the part of the schema that they show if it is not the whole."""
    check_question(question)
    found, info = find_database(database), generator.engine.runtime.info
    catalog = load_catalog(found or database)
    matches = matching_values(found, question) if found else []
    reserved = min(settings.max_tokens, info.context // 2) if info.causal else 0
    budget = min(info.context - reserved, settings.max_prompt_tokens)
    return catalog, *build_prompt(
        generator.engine, catalog, question.strip(), settings.notes.strip(), matches, budget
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
) -> Job[WrittenQuery]:
    """The job that writes a query. This call reads the database and may block; the job never touches it."""
    catalog, prompt, shown = question_prompt(generator, question, database, settings)
    reading_notices = database.notices if isinstance(database, Database) else ()
    all_notices = [*reading_notices, *_narrowing_notices(catalog, shown)]
    rejected: list[Rejection] = []

    def record(rejection: Rejection) -> None:
        if rejection not in rejected:
            rejected.append(rejection)
            on_reject(rejection)

    constraint = QueryConstraint(
        catalog,
        generator.vocabulary,
        settings.mode,
        settings.schedule,
        settings.max_tokens_to_check,
        on_reject=record,
    )
    # There is no length penalty, since dividing a beam's score by its length would reward needless joins.
    decoding = GenerateSettings(
        constraint=constraint, beams=settings.beams, length_penalty=0, max_tokens=settings.max_tokens
    )

    def failure(reason: str) -> NoQueryError:
        fix = "Reword the question with the database's own names, add notes, or use a larger model."
        return NoQueryError(joined("No valid query was found (", reason, ")."), fix, rejected)

    def job() -> Job[WrittenQuery]:
        try:
            written = yield from generator.job(prompt, decoding)
        except DeadEndError:
            raise failure(rejected[0].reason if rejected else "no token of the model fits") from None
        if written.finish_reason != "stop":
            first = f"; the first mistake was {rejected[0].reason}" if rejected else ""
            limit = with_setting("{}", "max_tokens", "--max-tokens", "the token limit")
            raise failure(joined("no attempt succeeded with ", limit, f" at {settings.max_tokens}{first}"))
        sql = written.text.strip().removesuffix(";").rstrip()
        verdict = Checker(catalog, strict=True).check(sql, final=True)  # `lex` and `parse` promise less
        if verdict.status != "complete":
            raise failure(verdict.reason)
        sql = database.fit(sql) if isinstance(database, Database) else sql
        narrowed_to = None if shown is None else [table.name for table in shown]
        return WrittenQuery(sql, narrowed_to, all_notices, rejected, written.usage, written.timing)

    return job()


def _narrowing_notices(catalog: Catalog, shown: list[Table] | None) -> list[str]:
    if shown is None:
        return []
    whole = {table.name: table for table in catalog.tables if not table.internal}
    names = excerpts([table.name for table in shown], 10)
    part = f"{len(shown):,} of its {len(whole):,} tables ({names})"
    if len(shown[0].columns) < (width := sum(not column.hidden for column in whole[shown[0].name].columns)):
        part = f"{len(shown[0].columns):,} of the {width:,} columns of {names}"
    return [f"The schema is too large for the prompt, so the model saw only {part}."]
