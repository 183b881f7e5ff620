"""Labels for a schema of closed questions. `form_labels.py` has those for one that is extracted."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from sayso.errors import SaysoError
from sayso.label.sample import NO_OPTIONS
from sayso.learn.examples import Example
from sayso.learn.labels import SHOWN, LabelReader, UnknownLabelError, label_values
from sayso.messages import quantity, show, with_setting
from sayso.schema import Question, Schema, Tags, Value, read_schema


class SchemaLabels:
    """Reads rows' labels for closed questions. Unknown labels are gathered, and reported together."""

    def __init__(self, schema: Schema | None) -> None:
        self._schema = schema
        self._readers: dict[tuple[str, Question], LabelReader] = {}
        self._unknown: dict[tuple[LabelReader, str, str], tuple[str, list[str]]] = {}  # a fault, and its rows
        self._schemas: dict[Schema, None] = {}
        self._blank_tags, self._empty_tags = Counter[str](), set[str]()
        self.unasked: dict[str, None] = {}

    def read(self, where: str, text: str, gold: Mapping[str, Any], questions: Any) -> Example:
        schema = self._schema if questions is None else read_schema(questions, files=False)
        if schema is None:
            fix = 'Give one ({}), or give each row its own "questions".'
            raise SaysoError("there is no schema.", with_setting(fix, "schema=", "--schema"))
        self._schemas[schema] = None
        values: dict[str, Value] = {}
        for name, label in gold.items():
            if name not in schema:
                self.unasked[str(name)] = None
            else:
                values |= self._values(name, schema[name], label, where)
        self._blank_tags.update(
            n for n, tags in schema.tags.items() if values.keys().isdisjoint(tags.names(n).values())
        )
        return Example(where, text, values, schema)

    def _values(self, name: str, question: Question, label: Any, where: str) -> dict[str, Value]:
        if (reader := self._readers.get((name, question))) is None:
            reader = self._readers[name, question] = LabelReader(question)
        if (key := (reader, name, show(label))) in self._unknown:
            self._unknown[key][1].append(where)
        elif len(self._unknown) <= SHOWN:  # suggesting an option is slow, and no more would be listed
            try:
                values = label_values(name, question, label, reader)
            except UnknownLabelError as error:
                self._unknown[key] = error.fault, [where]
            else:
                if isinstance(question, Tags) and values and not any(values.values()):
                    self._empty_tags.add(name)
                return values
        return {}

    def finish(self) -> tuple[list[str], list[str]]:
        """The fields that were asked, and notes on doubtful labels. Raises if any label was unknown."""
        if self._unknown:
            faults = [
                f"{label} for {show(name)} {fault}, at {list_places(places)}"
                for (_, name, label), (fault, places) in self._unknown.items()
            ]
            faults[SHOWN:] = ["and others"] if faults[SHOWN:] else []
            reader, name, _ = next(iter(self._unknown))
            raise SaysoError(
                f"Unknown labels: {'; '.join(faults)}.",
                f"Correct them, or add them to the schema. {show(name)} takes {reader.allowed}.",
            )
        doubts = dict.fromkeys(
            f"Field {show(name)}: numbers were read as level indexes, which count from 0, but no label is 0."
            for (name, _), reader in self._readers.items()
            if len(reader.indexes) > 1 and 0 not in reader.indexes
        )
        doubts |= dict.fromkeys(
            f"Field {show(name)}: {quantity(count, 'blank')} counted as not labelled. "
            f"Where no option applies, write {NO_OPTIONS}."
            for name, count in self._blank_tags.items()
            if name not in self._empty_tags
        )
        asked = (name for schema in self._schemas for name in schema.questions)
        return list(dict.fromkeys(asked)), list(doubts)


def list_places(places: Sequence[str]) -> str:
    return ", ".join(places[:SHOWN]) + (f" and {len(places) - SHOWN:,} more" if len(places) > SHOWN else "")
