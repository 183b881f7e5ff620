"""Labels as the page has them. It names an option by its cell in the table of labels, which is always text."""

from collections.abc import Collection, Mapping
from typing import Any

from sayso.arrays import Scores
from sayso.decide.prompt import canonical_options
from sayso.errors import SaysoError, SchemaError
from sayso.learn.label_cells import LabelCells
from sayso.learn.labels import CellText, LabelReader, UnknownLabelError, label_values
from sayso.messages import show
from sayso.schema import Option, Question, Schema, Tags, Value, YesNo
from sayso.tables.cells import cell_text, unguarded

Answers = Mapping[str, str | list[str]]
"""By field: an option's id or, for a `Tags`, a list of them."""

_LIKELIEST = 8


def option_ids(question: Question) -> dict[str, Option]:
    """In the order in which people are offered them."""
    options = question.options[::-1] if isinstance(question, YesNo) else question.options
    return dict(zip(map(cell_text, LabelCells("", question).column.options), options, strict=False))


class AnswerCodes:
    """Converts between a schema's answers, its cells and its questions' values."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._options = {name: option_ids(question) for name, question in schema.items()}
        self._cells = {name: LabelCells(name, question) for name, question in schema.items()}
        self._readers = {name: LabelReader(question) for name, question in schema.items()}
        self.ids = {name: _canonical_ids(question) for name, question in schema.questions.items()}
        """By question, in the order of its scores."""
        self.owners: dict[str, tuple[str, str | None]] = {name: (name, None) for name in schema.questions}
        """By question: its field, and its option if that is a `Tags`."""
        for name, tags in schema.tags.items():
            self.owners |= {tags.names(name)[o.value]: (name, own) for own, o in self._options[name].items()}
        for name, options in self._options.items():
            for own in options:
                self._check_spelling(name, own)

    def cells(
        self, answers: Answers, earlier: Collection[str] = (), checked: Collection[str] = ()
    ) -> dict[str, Any]:
        """`earlier` are the questions that the row has labels for. See `Session.label`."""
        cells = {}
        for name, answer in answers.items():
            if name not in self.schema:
                raise SaysoError(f"The schema has no field {show(name)}.", "Reload the page.")
            given, options = answer if isinstance(answer, list) else [answer], self._options[name]
            if isinstance(answer, list) != (name in self.schema.tags) or not set(given) <= options.keys():
                raise SaysoError(f"{show(answer)} is no answer to {show(name)}.", "Reload the page.")
            try:
                cells[name] = self._cells[name].cell([options[own].value for own in given])
                if name not in checked and (new := self._new_tags(name, earlier)):
                    cells[name] = self._cells[name].carried(cells[name], new)
            except UnknownLabelError as error:
                raise SaysoError(
                    f"{show(answer)} {error.fault} in a table.", "Rename those options."
                ) from None
        return cells

    def gold(self, cells: Mapping[str, Any]) -> dict[str, Value]:
        """By question, as `fit` would read these cells."""
        gold: dict[str, Value] = {}
        for name, cell in cells.items():
            text = CellText(unguarded(cell_text(cell)))
            gold |= label_values(name, self.schema[name], text, self._readers[name]) if text.strip() else {}
        return gold

    def answers(self, gold: Mapping[str, Value]) -> Answers:
        answers: dict[str, str | list[str]] = {}
        for name, question in self.schema.items():
            options = self._options[name].items()
            if isinstance(question, Tags):
                if not gold.keys().isdisjoint((names := question.names(name)).values()):
                    answers[name] = [own for own, option in options if gold.get(names[option.value])]
            elif name in gold:
                answers[name] = next(own for own, option in options if option.value == gold[name])
        return answers

    def suggestion(self, answered: Mapping[str, tuple[int, Scores]]) -> dict[str, Any]:
        """From each question's answer and probabilities."""
        found: dict[str, Any] = {}
        for question, (answer, probabilities) in answered.items():
            (name, tag), ids = self.owners[question], self.ids[question]
            if tag is None:
                likeliest = {
                    ids[i]: float(probabilities[i]) for i in probabilities.argsort()[::-1][:_LIKELIEST]
                }
                found[name] = {"answer": ids[answer], "probabilities": likeliest}
            else:
                own = found.setdefault(name, {"answer": [], "probabilities": {}})
                if ids[answer] == "yes":
                    own["answer"].append(tag)
                own["probabilities"][tag] = float(probabilities[ids.index("yes")])
        return found

    def _new_tags(self, name: str, earlier: Collection[str]) -> list[Option]:
        if (tags := self.schema.tags.get(name)) is None:
            return []
        new = [
            o for o, own in zip(tags.options, tags.names(name).values(), strict=True) if own not in earlier
        ]
        return new if len(new) < len(tags.options) else []

    def _check_spelling(self, name: str, own: str) -> None:
        answers: Answers = {name: [own] if name in self.schema.tags else own}
        try:
            kept = self.answers(self.gold(self.cells(answers))) == answers
        except (UnknownLabelError, SaysoError):
            kept = False
        if not kept:
            raise SchemaError(
                f"Field {show(name)}: a table's cell cannot hold the option {show(own)}.", "Rename it."
            )


def _canonical_ids(question: Question) -> list[str]:
    ids = {option: own for own, option in option_ids(question).items()}
    return [ids[option] for option in canonical_options(question)]
