"""An array's items as rows of their own."""

from collections.abc import Iterator
from typing import Any

from sayso.extract.fields import Open
from sayso.extract.form import Form
from sayso.extract.results import Extracted
from sayso.label.columns import AnswerColumn, rounded, schema_column
from sayso.messages import show, show_all
from sayso.schema.jsonschema.merging import merged, types, without_null
from sayso.tables.table import Kind, TableError


class ItemColumns:
    """The item's number, and then the columns of each of its fields, such as lines.price."""

    def __init__(self, form: Form, name: str) -> None:
        arrays = {
            own: first.schema
            for own, (first, *others) in form.named.items()
            if isinstance(first, Open) and not others and types(first.schema) == {"array"}
        }
        if not isinstance(name, str) or name not in arrays:
            fix = f"Choose from {show_all(list(arrays))}." if arrays else "It has none, so leave that out."
            raise TableError(f"The schema has no list {show(name)} whose items could be rows.", fix)
        item, _ = without_null(merged(arrays[name].get("items", {})))
        is_record = types(item) == {"object"} and item.get("properties")
        self.name, parts = name, item["properties"] if is_record else {None: item}
        self._columns = [
            (key, column)
            for key, part in parts.items()
            for column in _columns(f"{name}.{'item' if key is None else key}", part)
        ]
        self.added: list[tuple[str, Kind]] = [(f"{name}_number", "integer")]
        self.added += [(column.field + column.suffix, column.kind) for _, column in self._columns]

    def rows(self, array: Extracted | None) -> list[list[Any]]:
        """The cells of each item."""
        values = array.value if array else None
        return [
            [index + 1, *(column.cell(_part(_part(array, index), key)) for key, column in self._columns)]
            for index in range(len(values or ()))
        ]


def _columns(name: str, schema: Any) -> Iterator[AnswerColumn]:
    yield AnswerColumn(name, "", *schema_column(set(types(schema))))
    yield AnswerColumn(name, "_probability", "number", lambda answer: rounded(answer.probability))
    yield AnswerColumn(name, "_start", "integer", lambda answer: answer.span and answer.span.start)
    yield AnswerColumn(name, "_end", "integer", lambda answer: answer.span and answer.span.end)


def _part(whole: Extracted | None, key: int | str | None) -> Extracted | None:
    """An array that was written whole has values, and no answers for its parts."""
    if whole is None or key is None:
        return whole
    if key in whole.parts:
        return whole.parts[key]
    return Extracted("open", whole.value[key] if isinstance(key, int) else (whole.value or {}).get(key))
