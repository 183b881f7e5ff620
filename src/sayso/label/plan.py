"""What is asked about each row, and the cells that the answers become. Planning needs no loaded model."""

from collections.abc import Mapping
from typing import Any

from sayso.decide.decider import DecideSettings
from sayso.decide.fit import Fit
from sayso.errors import SaysoError
from sayso.extract import MAX_TOKENS
from sayso.extract.calibration import fitted_names
from sayso.extract.extractor import check_settings
from sayso.extract.fields import Closed, Labels
from sayso.extract.form import Form, read_either, read_form
from sayso.label.columns import answer_columns
from sayso.label.items import ItemColumns
from sayso.messages import Audience, show, with_setting, worded_for
from sayso.schema import SchemaLike
from sayso.tables.table import ERROR_COLUMN, Column, Kind, TableError

Cells = list[Any]  # JSON scalars, one for each of a plan's names
TOKENS_CUT = "tokens_cut"
INCOMPLETE = "sayso_incomplete"  # the fields that have failed, each with the reason
UNFAMILIAR = "sayso_unfamiliar"  # a cell that is saved and counted, but has no column


class LabelPlan:
    """With no `schema`, it asks the fit's own. A row's error is worded for the `audience`.

    With `items`, that array's cell holds the cells of each of its items, until `rows` makes a row of each.
    """

    def __init__(
        self,
        schema: SchemaLike | Form | None,
        fit: Fit | None = None,
        settings: DecideSettings = DecideSettings(),  # noqa: B008 - it is frozen
        prefix: str = "",
        max_tokens: int = MAX_TOKENS,
        audience: Audience = "python",
        items: str | None = None,
    ) -> None:
        if schema is None:
            if fit is None:
                fix = with_setting("Give {}: only a fitted model holds its own.", "one", "--schema")
                raise SaysoError("There is no schema.", fix)
            schema = fit.form or fit.schema
        if not isinstance(prefix, str):
            raise TableError(f"The prefix is {show(prefix)}.", "Give text, such as 'model_'.")
        self.schema, self.settings, self.max_tokens = read_either(schema), settings, max_tokens
        self.source, self.audience = schema, audience
        self._arguments = self.schema, fit, settings, prefix, max_tokens, audience, items
        if isinstance(self.schema, Form):
            check_settings(settings, max_tokens)
        self.form = form = read_form(self.schema)
        self.closed = [name for name, same in form.named.items() if all(isinstance(f, Closed) for f in same)]
        self.tags = [name for name, same in form.named.items() if all(isinstance(f, Labels) for f in same)]
        self.fitted = fitted_names(fit, form) if fit and settings.calibrated else set()  # they can be unsure
        self.text_columns = fit.columns if fit else ()
        self.items = None if items is None else ItemColumns(form, items)
        self.answers = answer_columns(form, self.fitted)
        if self.items:
            self.answers = [c for c in self.answers if (c.field, c.suffix) != (items, "_spans")]
        added: list[tuple[str, Kind]] = [(c.field + c.suffix, c.kind) for c in self.answers]
        if form.open:
            added.append((INCOMPLETE, "text"))
        if settings.truncate:
            added.append((TOKENS_CUT, "integer"))
        added.append((ERROR_COLUMN, "text"))
        self.names = [name for name, _ in added]  # without the prefix
        if self.items:
            self._array = self.names.index(self.items.name)
            added[self._array : self._array + 1] = self.items.added
        self.columns = [Column(prefix + name, kind) for name, kind in added]
        if self.fitted and fit and fit.familiarity:
            self.names.insert(-1, UNFAMILIAR)

    def __reduce__(self) -> tuple[Any, ...]:
        """A Ray worker plans afresh, because the columns hold lambdas."""
        return LabelPlan, self._arguments

    def cells(self, answers: Mapping[str, Any], tokens_cut: int, unfamiliar: bool = False) -> Cells:
        cells = [column.cell(answers.get(column.field)) for column in self.answers]
        if self.items:
            cells[self._array] = self.items.rows(answers.get(self.items.name))
        failed = [
            (name, answer.reason) for name, answer in answers.items() if getattr(answer, "failed", False)
        ]
        reasons = " ".join(f"{name}: {worded_for(reason, self.audience)}" for name, reason in failed)
        about_row = {
            INCOMPLETE: reasons or None,
            TOKENS_CUT: tokens_cut,
            UNFAMILIAR: unfamiliar,
            ERROR_COLUMN: None,
        }
        return cells + [about_row[name] for name in self.names[len(cells) :]]

    def rows(self, cells: Cells) -> list[Cells]:
        """The cells that have a column: once, or once for each item. A text with no item keeps its row."""
        cells = [cell for name, cell in zip(self.names, cells, strict=True) if name != UNFAMILIAR]
        if self.items is None:
            return [cells]
        items = cells[self._array] or [[None] * len(self.items.added)]
        return [[*cells[: self._array], *item, *cells[self._array + 1 :]] for item in items]

    def failure(self, reason: str) -> Cells:
        return [reason if name == ERROR_COLUMN else None for name in self.names]
