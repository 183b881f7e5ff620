"""The labelled texts that the adapter is trained on, and those that it is measured on."""

import json
import random
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sayso.decide.states import state_text
from sayso.schema import Choice, Question, YesNo, read_schema

ROWS, EVERYDAY = (Path(__file__).parent / name for name in ("rows", "everyday"))
HARD_ROWS = sorted(Path(__file__).parent.glob("hard-rows/*"))  # a folder for each stage after the second

# Natural Instructions' tasks that resemble what users ask, by number. The card credits each.
_INSTRUCTION_TASKS = (115, 212, 274, 353, 354, 356, 357, 359, 429, 566, 573, 575, 679, 767, 833, 834, 970)
_INSTRUCTION_TASKS += (1285, 1434, 1529, 1623, 1630)
_LICENCES = {"Apache 2.0", "BSD", "CC BY 4.0", "MIT"}
_INFERENCE = (
    ("premise", "hypothesis", "Given the premise, must the hypothesis be true?"),
    ("text", "claim", "Does the text support the claim?"),
    ("first", "second", "Does the first sentence imply the second?"),
    ("evidence", "statement", "Can the statement be concluded from the evidence?"),
)


@dataclass(frozen=True)
class Row:
    text: str
    schema: Mapping[str, Question]
    gold: dict[str, int]  # by field: an index into its question's options. Some fields may have none


@dataclass(frozen=True)
class Task:
    name: str
    rows: list[Row]
    draw: int | None = None  # how many rows an epoch takes, if not all
    share: float = 1  # of the questions about those rows, that an epoch asks

    @property
    def held_out(self) -> bool:
        """True of about a tenth of the written schemas. Adding others never changes it."""
        return zlib.crc32(f"held out {self.name}".encode()) % 10 == 0


def kind_of(question: Question) -> str:
    return "yes/no" if isinstance(question, YesNo) else "scale" if question.ordered else "choice"


def written_tasks(folder: Path) -> list[Task]:
    """A line of a file is a schema, or a text with its answers under the last schema."""
    tasks: list[Task] = []
    for path in sorted(folder.glob("*.jsonl")):
        for line, record in enumerate(_records(path)):
            if "questions" in record:
                schema = read_schema(record["questions"])
                tasks.append(Task(f"{path.stem}:{line + 1}" if line else path.stem, []))
            else:
                tasks[-1].rows.append(_row(record, schema))
    if not tasks:
        raise SystemExit(f"{folder} holds no .jsonl files of rows.")
    return tasks


def _folder_task(data: Path, name: str) -> Task:
    folder = data / "decisions" / name
    schema = read_schema(json.loads((folder / "questions.json").read_text("utf-8")))
    return Task(name, [_row(record, schema) for record in _records(folder / "train.jsonl")])


def public_tasks(data: Path) -> list[Task]:
    """Only tasks whose licences allow commercial use, and from which no measured task was made."""
    return [
        replace(_folder_task(data, "banking77"), draw=900),
        replace(_folder_task(data, "goemotions"), draw=400),
        _banking_flags(data),
        *_inference_tasks(data),
        _passage_task(data),
        *_slot_tasks(data),
        *_instruction_tasks(data),
    ]


def _banking_flags(data: Path) -> Task:
    """Each text is asked 48 questions, and nearly all are far from it. An eighth of the noes are enough."""
    task, rng = _folder_task(data, "nlupp-banking"), random.Random(0)
    rows = [
        replace(row, gold={name: yes for name, yes in row.gold.items() if yes or rng.random() < 0.125})
        for row in task.rows
    ]
    return Task(task.name, rows, draw=600)


def _inference_tasks(data: Path) -> Iterator[Task]:
    """SNLI as pairs to judge, and with the hypothesis as the question, which makes each question new."""
    records = [
        (
            r["state"]["premise"],
            r["state"]["hypothesis"],
            {"true": int(r["gold"]["relation"] == "entailment")},
        )
        for r in _records(data / "decisions/snli/train.jsonl")
    ]
    for turn, (first, second, question) in enumerate(_INFERENCE):
        schema, own = {"true": YesNo(question)}, records[turn :: len(_INFERENCE)]
        rows = [
            Row(state_text({first: premise, second: claim}), schema, gold) for premise, claim, gold in own
        ]
        yield Task(f"snli-{second}", rows, draw=300)
    yield Task("snli", [Row(text, {"true": YesNo(claim)}, gold) for text, claim, gold in records], draw=600)


def _passage_task(data: Path) -> Task:
    """BoolQ's shorter passages, each with its own question."""
    rows = [
        Row(
            r["state"]["passage"],
            {"answer": YesNo(f"{r['state']['question']}?")},
            {"answer": int(r["gold"]["answer"])},
        )
        for r in _records(data / "decisions/boolq/train.jsonl")
    ]
    return Task("boolq", [row for row in rows if len(row.text) < 450], draw=300)


def _slot_tasks(data: Path) -> Iterator[Task]:
    """What extracting asks of a dialogue: whether it gives a slot's value, or which value of a closed slot."""
    folder = data / "extraction/dialogues"
    records = _records(folder / "train.jsonl")
    for service, entry in json.loads((folder / "schemas.json").read_text("utf-8")).items():
        schema = {
            name: Choice(slot["description"], slot["enum"])
            if "enum" in slot
            else YesNo(f"Does the text give this? {slot['description']}")
            for name, slot in entry["schema"]["properties"].items()
        }
        own = [record for record in records if record["schema"] == service and len(record["state"]) < 260]
        if own:
            yield Task(service, [_slot_row(record, schema) for record in own], draw=12)


def _slot_row(record: dict[str, Any], schema: Mapping[str, Question]) -> Row:
    gold = {}
    for name, values in record["gold"].items():
        value = bool(values) if isinstance(schema[name], YesNo) else next(iter(values), None)
        if value in [option.value for option in schema[name].options]:  # some are "dontcare"
            gold[name] = value
    return _row(record | {"gold": gold}, schema)


def _instruction_tasks(data: Path) -> Iterator[Task]:
    folder = data / "decisions/mix-natural-instructions"
    records = _records(folder / "train.jsonl")
    for name, entry in json.loads((folder / "tasks.json").read_text("utf-8")).items():
        if int(name.removeprefix("task").partition("_")[0]) not in _INSTRUCTION_TASKS:
            continue
        if not entry["licence"] or not _LICENCES.issuperset(entry["licence"]):
            raise SystemExit(f"{name} is under {entry['licence']}, which shipped weights may not use.")
        own = [record for record in records if record["task"] == name]
        schema = read_schema(own[0]["questions"])  # each of these tasks has one question
        yield Task(name, [_row(record, schema) for record in own], draw=24)


def _row(record: dict[str, Any], schema: Mapping[str, Question]) -> Row:
    gold = {
        name: [option.value for option in schema[name].options].index(value)
        for name, value in record["gold"].items()
        if name in schema
    }
    return Row(state_text(record["state"]), schema, gold)


def _records(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]
