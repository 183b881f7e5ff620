"""sayso ask"""

import sys
from dataclasses import asdict, dataclass
from typing import Annotated, Any, cast

from typer import Argument, Option

from sayso.cli import options
from sayso.cli.flag_groups import ModelFlags, TableFlags
from sayso.cli.inputs import read_text
from sayso.cli.terminal import note, print_json, print_table, printable
from sayso.errors import SaysoError
from sayso.messages import quantity, worded_for
from sayso.sql import Checker, QueryResult, run_query
from sayso.sql.asking import QueryKeywords, QuerySettings, check_question, cut_notices
from sayso.sql.database import open_database
from sayso.sql.execute import check_limits, json_rows
from sayso.tables import Row, Table, cell_text
from sayso.tables.column_types.readings import Conventions
from sayso.tables.write_text import csv_lines

_DEFAULT = QuerySettings()
_ROWS_ON_SCREEN = 1000


@dataclass(frozen=True)
class SearchFlags:
    beams: Annotated[int, Option(metavar="N", help="Search with this many beams.")] = _DEFAULT.beams
    mode: Annotated[str, Option(metavar="NAME", help="lex, parse, guards or types.")] = _DEFAULT.mode
    schedule: Annotated[str, Option(metavar="NAME", help="incremental or finalizing.")] = _DEFAULT.schedule
    max_tokens_to_check: Annotated[
        int, Option(metavar="N", help="Check this many of the likeliest tokens at a time.")
    ] = _DEFAULT.max_tokens_to_check
    max_tokens: Annotated[int, Option(metavar="N", help="The longest query.")] = _DEFAULT.max_tokens
    max_prompt_tokens: Annotated[
        int, Option(metavar="N", help="Narrow the schema to fit in this many tokens.")
    ] = _DEFAULT.max_prompt_tokens


@dataclass(frozen=True)
class ConventionFlags:
    decimal: Annotated[
        str | None,
        Option(metavar="MARK", help="point or comma: how to read a table's 1.200, if nothing shows."),
    ] = None
    date_order: Annotated[
        str | None,
        Option(metavar="ORDER", help="dmy, mdy or ymd: how to read a table's 01/02/24, if nothing shows."),
    ] = None

    @property
    def given(self) -> Conventions:
        return Conventions(self.decimal, self.date_order)


def ask(
    database: Annotated[
        str, Argument(metavar="DATABASE", help="A SQLite or DuckDB file, a table, or a postgresql:// URL.")
    ],
    question: Annotated[str | None, Argument(metavar="QUESTION", help="Default: standard input.")] = None,
    notes: Annotated[
        str | None, Option(metavar="TEXT", help="What the model should know of the data.")
    ] = None,
    sql: Annotated[
        str | None, Option("--sql", metavar="QUERY", help="Check and run this query. It needs no model.")
    ] = None,
    sql_only: Annotated[bool, Option("--sql-only", help="Print the query, and do not run it.")] = False,
    as_json: options.AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print the rows as CSV.")] = False,
    safe: Annotated[
        bool, Option("--safe", help="With --csv: add the byte-order mark that Excel needs.")
    ] = False,
    max_rows: Annotated[
        int | None,
        Option(metavar="N", help="Cut the result after this many rows. Default: all, or 1,000 on a screen."),
    ] = None,
    max_seconds: Annotated[float, Option(metavar="S", help="Stop the query after this long.")] = 10.0,
    max_memory_mb: Annotated[int, Option(metavar="MB", help="Stop the query at this much memory.")] = 256,
    search: SearchFlags = SearchFlags(),
    reading: TableFlags = TableFlags(),
    conventions: ConventionFlags = ConventionFlags(),
    loading: ModelFlags = ModelFlags(),
) -> None:
    """Answer a question from a database, with SQL that is checked as it is written and run read-only."""
    settings = QuerySettings.of(cast(QueryKeywords, asdict(search) | {"notes": notes}))
    check_limits(max_rows, max_seconds, max_memory_mb)
    if sql is not None and question is not None:
        raise SaysoError("There is a question and --sql.", "Give one, not both.")
    if as_csv and (as_json or sql_only):
        raise SaysoError(
            f"--csv conflicts with {'--json' if as_json else '--sql-only'}.", "Give one, not both."
        )
    if safe and not as_csv:
        raise SaysoError("--safe is for CSV.", "Add --csv, or leave it out.")
    if max_rows is None and sys.stdout.isatty() and not (as_csv or as_json):
        max_rows = _ROWS_ON_SCREEN
    with open_database(database, reading.options, conventions.given) as opened:
        report: dict[str, Any]
        if sql is None:
            check_question(question := read_text(question, None))
            jobs = loading.load().jobs
            drafts = jobs.engine.finish(jobs.write_sql(question, opened, settings))
            written = drafts.best() if sql_only else drafts.agreed(max_seconds, max_memory_mb)
            report = asdict(written) | {"notices": written.notices}
        else:
            report = {
                "sql": opened.fit(_checked(Checker(opened, settings.mode, strict=True), sql)),
                "notices": opened.notices,
            }
        report["notices"] = [worded_for(notice, "command") for notice in report["notices"]]
        for notice in report["notices"]:
            note(notice)
        if not as_json:  # the query is printed before it runs, so that one which fails can be corrected
            _print(report["sql"] + "\n", to_stderr=as_csv)
        if sql_only:
            return print_json(report) if as_json else None
        result = run_query(
            opened, report["sql"], max_rows=max_rows, max_seconds=max_seconds, max_memory_mb=max_memory_mb
        )
    cut = [worded_for(notice, "command") for notice in cut_notices(result)]
    if as_json:
        report["notices"] += cut
        print_json(report | vars(result) | {"rows": json_rows(result.rows)})
    elif as_csv:
        _print_csv(result, safe)
    elif result.columns:
        print()
        print_table(result.columns, [["NULL" if v is None else cell_text(v) for v in r] for r in result.rows])
    # Nobody asked for a part, so a script must not take it for the whole.
    if result.cut in ("time", "memory"):
        raise SaysoError(cut[0])
    if cut or not as_json:
        note(cut[0] if cut else f"{quantity(len(result.rows), 'row')}.")
    if "probability" in report and not as_json:
        note(f"The answer is about {min(max(report['probability'], 0.01), 0.99):.0%} likely to be right.")
    return None


def _checked(checker: Checker, sql: str) -> str:
    text = read_text(sql, None) if sql.strip() else sql
    verdict = checker.check(text, final=True)
    if verdict.status != "complete":
        raise SaysoError(
            f"The query is not valid at character {(verdict.position or 0) + 1}: {verdict.reason}.",
            "Correct it.",
        )
    return text.strip()


def _print(text: str, *, to_stderr: bool = False) -> None:
    stream = sys.stderr if to_stderr else sys.stdout
    print(printable(text) if to_stderr or stream.isatty() else text, end="", file=stream, flush=True)


def _print_csv(result: QueryResult, safe: bool) -> None:
    table = Table("the result", tuple(result.columns), lambda: iter(()), len(result.rows))
    rows = ((Row(number, row), ()) for number, row in enumerate(result.rows, 1))
    if result.columns:
        _print(b"".join(csv_lines(table, (), rows, ",", safe)).decode())
