"""Reads labelled rows from a list, a file or a data frame, and checks them against their questions."""

from collections.abc import Mapping, Sequence
from typing import Any

from sayso.errors import SaysoError
from sayso.extract.form import Form
from sayso.learn import examples
from sayso.learn.form_examples import FormExamples, read_form_examples
from sayso.learn.table_rows import is_table, open_labelled
from sayso.schema import Schema


def read_examples(
    source: Any,
    schema: Schema | Form | None,
    columns: Sequence[str] = (),
    gold: Mapping[str, str] | None = None,
) -> examples.Examples | FormExamples:
    if isinstance(source, examples.Examples | FormExamples):
        return source
    if is_table(source):
        rows, notes = open_labelled(source, schema, columns, gold or {})
    elif columns or gold:
        raise SaysoError(
            "column= and gold= are for a file or a data frame.", "Leave them out for a list of rows."
        )
    else:
        rows, notes = iter(examples.numbered(source)), ()
    if isinstance(schema, Form):
        return read_form_examples(rows, schema, notes)
    return examples.read_examples(rows, schema, notes)
