"""The labelled texts that the adapter is trained on, and those that it is measured on."""

import json
import random
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sayso.decide.states import state_text
from sayso.schema import Question, YesNo, read_schema

ROWS, EVERYDAY = Path(__file__).parent / "rows", Path(__file__).parent / "everyday"

# Natural Instructions' tasks that resemble what users ask, by number. The card credits each.
_INSTRUCTION_TASKS = (115, 212, 274, 353, 354, 356, 357, 359, 429, 566, 573, 575, 679, 767, 833, 834, 970)
_INSTRUCTION_TASKS += (1285, 1434, 1529, 1623, 1630)
_LICENCES = {"Apache 2.0", "BSD", "CC BY 4.0", "MIT"}
_PRESENCE = ("Does the text give this? {}", "Is this stated: {}?", "{}: is it mentioned?")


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

    @property
    def held_out(self) -> bool:
        """True of about a tenth of the written schemas. Adding others never changes it."""
        return zlib.crc32(f"held out {self.name}".encode()) % 10 == 0


def written_tasks(folder: Path) -> list[Task]:
    """Each file has a schema on its first line, and a text with its answers on every other."""
    tasks = []
    for path in sorted(folder.glob("*.jsonl")):
        first, *records = _records(path)
        schema = read_schema(first["questions"])
        tasks.append(Task(path.stem, [_row(record, schema) for record in records]))
    if not tasks:
        raise SystemExit(f"{folder} holds no .jsonl files of rows.")
    return tasks


def folder_task(data: Path, name: str, split: str = "train", field: str | None = None) -> Task:
    """A task under `data`/decisions, with all of its fields or with one."""
    folder = data / "decisions" / name
    questions = json.loads((folder / "questions.json").read_text("utf-8"))
    schema = read_schema(questions if field is None else {field: questions[field]})
    return Task(name, [_row(record, schema) for record in _records(folder / f"{split}.jsonl")])


def public_tasks(data: Path) -> list[Task]:
    """Only tasks whose licences allow commercial use, and from which no measured task was made."""
    return [
        replace(folder_task(data, "banking77"), draw=400),
        replace(folder_task(data, "goemotions"), draw=200),
        _banking_flags(data),
        *_inference_tasks(data),
        _presence_task(data),
        *_instruction_tasks(data),
    ]


def _banking_flags(data: Path) -> Task:
    """Each text is asked 48 questions, and nearly all are far from it. A fifth of the noes are enough."""
    task, rng = folder_task(data, "nlupp-banking"), random.Random(0)
    rows = [
        replace(row, gold={name: yes for name, yes in row.gold.items() if yes or rng.random() < 0.2})
        for row in task.rows
    ]
    return Task(task.name, rows, draw=160)


def _inference_tasks(data: Path) -> list[Task]:
    """SNLI twice: as a pair to judge, and with the hypothesis as the question, which makes each question new."""
    pairs, statements = [], []
    schema = {"true": YesNo("Given the premise, must the hypothesis be true?")}
    for record in _records(data / "decisions/snli/train.jsonl"):
        state, gold = record["state"], {"true": int(record["gold"]["relation"] == "entailment")}
        pairs.append(Row(state_text(state), schema, gold))
        statements.append(Row(state["premise"], {"true": YesNo(state["hypothesis"])}, gold))
    return [Task("snli", pairs, draw=200), Task("snli-statements", statements, draw=300)]


def _presence_task(data: Path) -> Task:
    """Whether a dialogue gives a slot's value, which is what extracting asks before it reads one."""
    folder, rng = data / "extraction/dialogues", random.Random(0)
    schemas = {
        service: {
            name: YesNo(rng.choice(_PRESENCE).format(slot["description"]))
            for name, slot in entry["schema"]["properties"].items()
        }
        for service, entry in json.loads((folder / "schemas.json").read_text("utf-8")).items()
    }
    rows = [
        Row(r["state"], schemas[r["schema"]], {name: int(bool(values)) for name, values in r["gold"].items()})
        for r in _records(folder / "train.jsonl")
    ]
    return Task("dialogues", rows, draw=60)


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
        yield Task(name, [_row(record, schema) for record in own], draw=16)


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
