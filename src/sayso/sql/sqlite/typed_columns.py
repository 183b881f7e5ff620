"""Fits a query to the copy of a table: respells its literals, and refuses what a column cannot bear."""

from collections.abc import Iterator, Sequence

from sayso.messages import joined
from sayso.sql.lexer import ARITHMETIC, COMPARISONS, EQUALITY, NAMES, Token, fold, quote_string, unquote
from sayso.sql.parser import COMPOUND
from sayso.sql.sqlite.dialect import tokenize
from sayso.tables.column_types.readings import Operation
from sayso.tables.database import LoadedColumn
from sayso.tables.table import TableError

_COMPARISON = COMPARISONS | {"IS"}
_CLAUSES = {"SELECT", "FROM", "WHERE", "GROUP", "HAVING", "ORDER", "LIMIT"}
_FUNCTIONS = {
    **dict.fromkeys(("count", "typeof", "group_concat"), Operation.SHOW),
    **dict.fromkeys(("lower", "upper", "trim", "length", "instr"), Operation.MATCH),
    **dict.fromkeys(("sum", "avg", "total", "abs", "round"), Operation.SUM),
}
_MARGIN = [Token("", "", 0, 0)] * 5


def fit_query(sql: str, columns: Sequence[LoadedColumn]) -> str:
    """Columns are told by name alone, so where two of a query's tables share one, the doubts of both hold."""
    tokens = [*_MARGIN, *tokenize(sql), *_MARGIN]
    names = {token.name for token in tokens}
    columns = [column for column in columns if fold(column.table) in names]
    by_name: dict[str, list[LoadedColumn]] = {"*": columns}
    for column in columns:
        by_name.setdefault(fold(column.name), []).append(column)
    literals: dict[Token, str] = {}
    for index, operation in _mentions(tokens):
        named = by_name.get(tokens[index].name, [])
        if alias := _alias(tokens, index):
            by_name[alias] = [*by_name.get(alias, []), *named]
        for column in named:
            if (doubt := column.type.doubt) and operation > doubt.allows:
                raise TableError(joined(column.subject, " ", doubt.cause), doubt.fix)
        for token in _compared_strings(tokens, index) if named else ():
            text = unquote("'", sql[token.start + 1 : token.end - 1])
            values = {column.type.literal(text) for column in named}
            if len(values) == 1 and (value := values.pop()) is not None:
                literals[token] = quote_string(value) if isinstance(value, str) else f" {value!r} "
    for token in sorted(literals, key=lambda token: -token.start):
        before, after = sql[: token.start], sql[token.end :]
        literal = literals[token].lstrip() if before[-1] in " (" else literals[token]
        sql = before + (literal if after[:1].isalnum() else literal.rstrip()) + after
    return sql


def _start(tokens: list[Token], index: int) -> int:
    """Where the name at `index` begins, with its qualifiers."""
    return next((index - back for back in (0, 2) if tokens[index - back - 1].kind != "."), index - 4)


def _alias(tokens: list[Token], index: int) -> str | None:
    if tokens[_start(tokens, index) - 1].kind not in ("SELECT", "DISTINCT", "ALL", ","):
        return None
    alias = tokens[index + 2] if tokens[index + 1].kind == "AS" else tokens[index + 1]
    return alias.name if alias.kind in NAMES and alias.name not in ("like", "glob", "asc", "desc") else None


def _mentions(tokens: list[Token]) -> Iterator[tuple[int, Operation]]:
    """Each name or `*` that may stand for columns, with the most that the query may do with it there."""
    kinds = [token.kind for token in tokens]
    # A compound, or a CTE that lists its columns, passes them on under other names.
    renames = not COMPOUND.isdisjoint(kinds) or any(
        kinds[i : i + 3] == [")", "AS", "("] for i in range(len(kinds))
    )
    order = kinds.index("ORDER") if "ORDER" in kinds else len(kinds)
    places = {
        tokens[i].name
        for i in range(order, len(kinds))
        if kinds[i] == "number" and kinds[i - 1] in ("BY", ",")
    }
    clauses, place = [""], 1
    for index, kind in enumerate(kinds):
        if kind == "(":
            clauses.append("")
        elif kind == ")" and len(clauses) > 1:
            clauses.pop()
        elif kind in _CLAUSES:
            clauses[-1] = kind
        elif kind == "," and clauses == ["SELECT"]:
            place += 1
        elif kind == "*" and kinds[index - 1] in ("SELECT", "DISTINCT", "ALL", ",", "."):
            yield index, Operation.SORT if renames or places else Operation.SHOW
        elif kind in NAMES and kind != "string" and kinds[index + 1] not in ("(", "."):
            before = kinds[_start(tokens, index) - 1]
            if before == "AS" or (clauses[-1] == "FROM" and before in ("FROM", "JOIN", ",")):
                continue
            is_item = before in ("SELECT", "DISTINCT", "ALL", ",", "BY") and (
                kinds[index + 1] in (",", ")", "", "AS", *_CLAUSES) or _alias(tokens, index)
            )
            is_result = clauses == ["SELECT"] and not renames and str(place) not in places
            shown = is_item and (is_result or clauses[-1] == "GROUP")
            yield index, Operation.SHOW if shown else _operation(tokens, index)


def _operation(tokens: list[Token], index: int) -> Operation:
    start = _start(tokens, index)
    start -= tokens[start - 1].kind == "DISTINCT"
    before, after = tokens[start - 1].kind, tokens[index + 1].kind
    if before in ARITHMETIC or after in ARITHMETIC:
        return Operation.SUM
    if after in ("ISNULL", "NOTNULL") or (
        after == "IS" and "NULL" in (t.kind for t in tokens[index + 2 : index + 4])
    ):
        return Operation.SHOW
    if before in EQUALITY or after in (*EQUALITY, "IN", "LIKE", "GLOB", "IS", "||"):
        return Operation.MATCH
    if after == "NOT" and tokens[index + 2].kind != "BETWEEN":
        return Operation.MATCH
    is_argument = before == "(" and after in (")", ",")
    return _FUNCTIONS.get(tokens[start - 2].name, Operation.SORT) if is_argument else Operation.SORT


def _compared_strings(tokens: list[Token], index: int) -> list[Token]:
    start = _start(tokens, index)
    found = [start - 2] if tokens[start - 1].kind in _COMPARISON else []
    index += 1 + (tokens[index + 1].kind == "NOT")
    if tokens[index].kind in _COMPARISON:
        found.append(index + 1)
    elif tokens[index].kind == "BETWEEN":
        found += [index + 1, index + 3] if tokens[index + 2].kind == "AND" else [index + 1]
    elif tokens[index].kind == "IN":
        while tokens[index + 1].kind in ("(", ",") and tokens[index + 2].kind == "string":
            found.append(index := index + 2)
    return [
        tokens[i]
        for i in found
        if tokens[i].kind == "string" and "||" not in (tokens[i - 1].kind, tokens[i + 1].kind)
    ]
