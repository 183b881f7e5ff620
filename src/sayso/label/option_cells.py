"""How a question's options are spelled in a table."""

import json
from typing import Any

from sayso.schema import Question, Score, Value
from sayso.tables.cells import INT64
from sayso.tables.table import Kind

DIGITS = 6  # of a probability


def option_cells(question: Question) -> tuple[Kind, list[Value]]:
    """A column's type, and each option's cell in it, spelled so that `fit` and `eval` read it back."""
    if isinstance(question, Score):  # not the index, which on a scale of 1 to 5 would pass for a level
        return "text", list(question.levels)
    values: list[Any] = [option.value for option in question.options]
    types = {type(value) for value in values}
    if types == {bool}:
        return "boolean", values
    if types == {int} and all(value in INT64 for value in values):
        return "integer", values
    exact = types <= {int, float} and all(type(value) is float or abs(value) <= 2**53 for value in values)
    if exact and len(set(values)) == len(values):
        return "number", [float(value) for value in values]
    texts: list[Value] = [value if isinstance(value, str) else json.dumps(value) for value in values]
    if len(set(texts)) < len(texts):  # such as true and "true"
        texts = [json.dumps(value, ensure_ascii=False) for value in values]
    return "text", texts
