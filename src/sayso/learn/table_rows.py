"""A table's rows as labelled rows: {"state": ..., "gold": {field: label}}."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sayso.decide.decider import no_schema_error
from sayso.extract.form import Form
from sayso.label.sample import blanks_of
from sayso.learn.label_cells import LabelCells, offered_tags
from sayso.learn.labels import CellText, LabelReader, UnknownLabelError
from sayso.messages import joined, quantity, show, show_all, with_setting
from sayso.schema import Schema, Tags, YesNo
from sayso.tables.columns import find_column, match_column, state_columns
from sayso.tables.table import DRAWN_COLUMN, ERROR_COLUMN, LOOK_COLUMN, Row, Table, TableError

_GOLD = with_setting("{}", "gold=", "--gold")
_CHECKED = "Where a person has checked a label, clear its _abstained cell."
_SUFFIXES = ("_probability", "_probabilities", "_abstained", "_presence", "_spans", "_overruled")
_FLAG = LabelReader(YesNo(""))


class TableRows(NamedTuple):
    rows: list[tuple[str, dict[str, Any]]]  # each with its place
    notes: list[str]
    columns: tuple[str, ...]  # of the text


def table_rows(
    table: Table,
    fields: Schema | Form | None,
    columns: Sequence[str],
    gold: Mapping[str, str],
    need_labels: bool,
    usual: Sequence[str] = (),
) -> TableRows:
    """A field's labels are in the column of its name, or the one in `gold`. `usual` is as for `state_columns`.

    JSON rows that already have this shape, with "gold" objects or their own "questions", are taken as they are.
    """
    columns = [columns] if isinstance(columns, str) else columns
    typed = isinstance(gold, Mapping) and isinstance(columns, Sequence)
    if not (typed and all(isinstance(name, str) for name in (*columns, *gold.values()))):
        raise TableError(
            "Name columns as text.", "For example: column='message', gold={'team': 'Assigned to'}."
        )
    nested = "gold" in table.columns and any(
        isinstance(row.cells[table.columns.index("gold")], dict) for row in table.rows()
    )
    if nested and gold:
        raise TableError(
            f'{table.name} has its labels in "gold" objects, by field.', joined("Leave out ", _GOLD, ".")
        )
    labels = {} if nested else _label_columns(table, fields, gold, need_labels)
    shaped = nested or (not labels and {"state", "questions"} <= set(table.columns))
    objects = {name: i for i, name in enumerate(table.columns) if shaped and name in ("gold", "questions")}
    by_default = not columns and not labels and "state" in table.columns
    taken = [*objects.values(), *labels.values()]
    state = state_columns(
        table,
        ["state"] if by_default else columns,
        exclude=[*taken, *_answer_columns(table, fields, labels)],
        usual=usual,
    )
    if shared := [table.columns[i] for i in state.positions if i in taken]:
        raise TableError(
            f"The column {show(shared[0])} holds labels, so it cannot be part of the text.", "Leave it out."
        )
    flags = {name: _abstained_columns(table, position) for name, position in labels.items()}
    marks = {name: i for name in (DRAWN_COLUMN, LOOK_COLUMN) if (i := match_column(table, name)) is not None}
    rows, abstained, kept = [], Counter[int](), 0
    for row in table.rows():
        found = {
            name: row.cells[i] for name, i in objects.items() if nested or isinstance(row.cells[i], dict)
        }
        if labels:
            given = {name: text for name, i in labels.items() if (text := CellText.of(row.cells[i])).strip()}
            guesses = {name: i for name in given for i in flags[name] if _is_set(table, row, i)}
            abstained.update(guesses.values())
            found["gold"] = {name: text for name, text in given.items() if name not in guesses}
            kept += len(found["gold"])
            if guesses and need_labels and not found["gold"]:
                continue
        found["state"] = row.cells[state.positions[0]] if shaped and by_default else state.state(row)
        found |= {name: CellText.of(row.cells[i]) for name, i in marks.items()}
        rows.append((f"{table.unit} {row.number}", found))
    if abstained and need_labels and not kept:
        raise TableError(f"Every label in {table.name} is a guess on which the model abstained.", _CHECKED)
    notes = [*state.notes]
    if fields is not None and labels:
        notes += _mark_new_tags(table, fields, labels, [row["gold"] for _, row in rows])
    if abstained:
        counts = ", ".join(f"{count:,} by {show(table.columns[i])}" for i, count in sorted(abstained.items()))
        guessed = quantity(abstained.total(), "abstained guess", "abstained guesses")
        notes.append(f"Left out {guessed} ({counts}). {_CHECKED}")
    if answers := [
        table.columns[i] for i in labels.values() if f"{table.columns[i]}_probability" in table.columns
    ]:
        notes.append(
            f"The labels in {show_all(answers)} are a model's answers, unless a person has checked them."
        )
    return TableRows(rows, notes, () if by_default else state.names)


def _mark_new_tags(
    table: Table, fields: Schema | Form, labels: Mapping[str, int], golds: Sequence[dict[str, Any]]
) -> list[str]:
    """A label does not deny an option that its labeller never knew of. Returns the notes."""
    notes, offered = [], offered_tags(table)
    for name, question in blanks_of(fields).items() if offered else ():
        column = table.columns[labels[name]] if name in labels else ""
        if not isinstance(question, Tags) or column not in offered:
            continue
        cells, own = LabelCells(column, question), [gold for gold in golds if name in gold]
        new, unmentioned = cells.new_options(offered[column]), cells.unmentioned(gold[name] for gold in own)
        unknown = [option for option in new if option in unmentioned]
        for gold in own if unknown else ():
            with suppress(UnknownLabelError):  # it is reported with the others
                gold[name] = CellText(cells.carried(gold[name], unknown))
        for options, reading in (
            (unknown, "No row has that, so it counts as not labelled."),
            (
                [o for o in new if o not in unknown],
                "Some rows have that, so the others count as no: check them.",
            ),
        ):
            if options:
                gained = show_all([option.shown for option in options])
                notes.append(f"Field {show(name)} has gained {gained} since these rows were drawn. {reading}")
    return notes


def _abstained_columns(table: Table, labels: int) -> list[int]:
    """Where `label` says that it abstained on this column, or on the presence of an object around it."""
    path = table.columns[labels].split(".")
    found = (match_column(table, ".".join(path[: end + 1]) + "_abstained") for end in range(len(path)))
    return [position for position in found if position is not None]


def _is_set(table: Table, row: Row, position: int) -> bool:
    try:
        option = _FLAG.read(CellText.of(row.cells[position]))
    except UnknownLabelError:
        cause = f"{show(row.cells[position])} in {show(table.columns[position])} is neither true nor false."
        raise TableError(f"{table.where(row)}: {cause}", _CHECKED) from None
    return bool(option and option.value)


def _answer_columns(table: Table, fields: Collection[str] | None, labels: Mapping[str, int]) -> list[int]:
    """The columns that `label` or `sample` added, under any prefix. None of them is the text."""
    columns, names = table.columns, list(fields or ())
    prefixes = {columns[i].removesuffix(name) for name, i in labels.items() if columns[i].endswith(name)}
    prefixes |= {column.removesuffix(ERROR_COLUMN) for column in columns if column.endswith(ERROR_COLUMN)}
    answers = {prefix + name for prefix in {"", *prefixes} for name in names}
    # The answers to another schema show by the columns that follow them.
    answers |= {c.removesuffix(end) for c in columns for end in _SUFFIXES if c.endswith(end)}
    answers |= {c for c in columns if {f"{c}_start", f"{c}_end"} <= set(columns)}
    added = {answer + end for answer in answers for end in ("", *_SUFFIXES)}
    return [i for i, column in enumerate(columns) if column in added]


def _label_columns(
    table: Table, fields: Collection[str] | None, gold: Mapping[str, str], need_labels: bool
) -> dict[str, int]:
    if fields is None and (need_labels or gold):
        raise no_schema_error()
    names = list(fields or ())
    if unknown := [name for name in gold if name not in names]:
        raise TableError(
            joined(_GOLD, f" names {show(unknown[0])}, which is no field."), f"Choose from {show_all(names)}."
        )
    found = {
        name: find_column(table, gold[name]) if name in gold else match_column(table, name) for name in names
    }
    labels = {name: position for name, position in found.items() if position is not None}
    for name, position in list(labels.items()):
        rivals = [other for other in labels if labels[other] == position and other != name]
        if rivals and name not in gold and name != table.columns[position]:
            if not any(other in gold or other == table.columns[position] for other in rivals):
                raise TableError(
                    f"The column {show(table.columns[position])} could be for {show(name)} or {show(rivals[0])}.",
                    joined("Say which with ", _GOLD, "."),
                )
            del labels[name]
    if need_labels and not labels:
        fix = f"Say which of {show_all(table.columns)} holds the labels, with {{}}."
        raise TableError(
            f"No column of {table.name} is named after a field ({show_all(names)}).",
            with_setting(fix, "gold={field: column}", "--gold FIELD=COLUMN"),
        )
    return labels
