"""A database on a PostgreSQL server."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from sayso.sql.catalog import Catalog
from sayso.sql.interface import Database
from sayso.sql.lexer import Token
from sayso.sql.postgres.url import Login
from sayso.sql.standard.database import WorkerCompiler, clock_version, read_catalog, standard_dialect
from sayso.tables.database import quote_identifier

POSTGRES = standard_dialect(
    name="PostgreSQL",
    hint="For dates, use EXTRACT(YEAR FROM d), date_trunc('month', d) and to_char(d, 'YYYY-MM').",
    keeps_case=True,
    openings=frozenset({"SELECT", "VALUES", "WITH", "("}),
    alias_clauses=frozenset(),
    row_ids=frozenset({"ctid", "xmin", "xmax", "cmin", "cmax", "tableoid"}),
    schemas=frozenset({"pg_catalog"}),
)
# The server's lexer takes each of these for one keyword or another by what follows it.
_LOOKAHEAD = {"not": "IN", "nulls": "FIRST", "with": "TIME ORDINALITY", "without": "TIME", "format": "JSON"}
_CHANGES = frozenset({"for", "into", "insert", "update", "delete", "merge", "information_schema"})


@dataclass(frozen=True)
class PostgresServer(Database):
    dialect, worker = POSTGRES, "sayso.sql.postgres.worker"

    login: Login

    @property
    def name(self) -> str:
        return self.login.dbname

    def address(self) -> dict[str, Any]:
        return {"login": vars(self.login)}

    def catalog(self) -> Catalog:
        return read_catalog(self, PostgresCompiler)

    def version(self) -> Hashable:
        return clock_version(5)

    def data_version(self) -> Hashable:
        return (clock_version(60),)


class PostgresCompiler(WorkerCompiler):
    """The server parses a query and looks up its names, and plans nothing.

    Each question to it costs a round trip, and a line in its log if it says no. So syntax is judged on a text's
    shape, which many texts share, and the guard's long report is asked for only where it could find something.
    """

    def fault(self, text: str, tokens: list[Token]) -> Any:
        if self.ask("prefix", self._shape(text, tokens)) == "unfinished":
            return "", len(text), True
        if fault := self.ask("compile", text, guarded=self._is_suspect(tokens)):
            return fault
        views = ((token, view) for token in tokens for view in self._views.get(token.name, ()))
        for token, view in views:
            if fault := self.ask("compile", f"SELECT FROM {view}", guarded=True):
                return self.ask("compile", text, guarded=True) and (fault[0], token.start, False)
        return None

    def prefix_error(self, text: str, tokens: list[Token]) -> str | None:
        shape = self._shape(text, tokens)
        outcome = self.ask("prefix", shape)
        for ending in _LOOKAHEAD.get(shape.rpartition(" ")[2], "").split():
            outcome = self.ask("prefix", f"{shape} {ending}") if outcome == "syntax" else outcome
        if outcome in ("whole", "unfinished", "syntax"):
            return "" if outcome == "syntax" else None
        # The grammar's other complaints come as a phrase ends, which the end of this text may only seem to do.
        return str(outcome) if outcome == self.ask("prefix", shape.rpartition(" ")[0]) else None

    def _shape(self, text: str, tokens: list[Token]) -> str:
        """The same syntax, without the names and values."""

        def shape(token: Token) -> str:
            if token.kind == "word" or token.kind.isupper():
                return token.name if token.name in self.dialect.keywords else "n"
            if token.kind == "number":
                return "1" if token.name.isdigit() else token.name
            return {"double": "n", "string": "''"}.get(token.kind) or text[token.start : token.end]

        return " ".join(map(shape, tokens))

    def _is_suspect(self, tokens: list[Token]) -> bool:
        """A function can be called as `f(x)`, as `x.f`, or through an operator."""
        for before, token, after in zip(
            [tokens[0], *tokens], tokens, [*tokens[1:], tokens[-1]], strict=False
        ):
            if token.name in _CHANGES or token.name.startswith("pg_") or token.name in self._suspects[1]:
                return True
            if token.name in self._suspects[0] and (before.kind == "." or after.kind == "("):
                return True
            if (token.name, after.name) == ("u", "&"):  # a name may be spelled in escapes
                return True
        return False

    @functools.cached_property
    def _suspects(self) -> tuple[frozenset[str], frozenset[str]]:
        """Functions of which some form is not allowed; and such operators and tables."""
        tables = (table["name"] for table in self.schema["tables"] if not table["columns"])
        return frozenset(self.schema["words"]["forbidden"]), frozenset([*self.schema["operators"], *tables])

    @functools.cached_property
    def _views(self) -> dict[str, list[str]]:
        views: dict[str, list[str]] = {}
        for table in self.schema["tables"]:
            if table["kind"] == "view":
                path = ".".join(map(quote_identifier, (table["schema"], table["name"])))
                views.setdefault(table["name"], []).append(path)
        return views
