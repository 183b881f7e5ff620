"""The folder beside the fitted one, with all that the same command needs to carry on. It needs no model."""

import hashlib
import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sayso.decide.fit_folder import check_destination, fit_digest, read_fit
from sayso.errors import SaysoError
from sayso.label.outputs import check_spares
from sayso.label.read import open_input
from sayso.learn.promise import MinRecall, Promise, check_max_error, field_promises
from sayso.messages import show_all
from sayso.schema import Schema, read_schema, to_json, to_yaml
from sayso.storage import atomic_file, exists_error, locked, restrict_to, sync_folder, user_path, writing
from sayso.tables.columns import state_columns
from sayso.tables.table import ReadOptions
from sayso.teach.answers import AnswerCodes
from sayso.teach.draw import Draw
from sayso.teach.editing import Edit
from sayso.teach.record import History, Record, read_record
from sayso.teach.store import LabelStore

USUAL_MAX_ERROR = 0.05
_LEAST_OVERLAP = 0.75  # of two inputs' texts, for a test of one to stand for the other


@dataclass(frozen=True)
class TeachSettings:
    """Those that are left out are as they were in the last run."""

    source: str
    output: Path
    schema: Schema | None = None
    columns: Sequence[str] = ()
    options: ReadOptions | None = None
    max_error: float | None = None
    min_recall: MinRecall | None = None
    seed: int | None = None
    overwrite: bool = False


def teaching_folder(output: Path) -> Path:
    named = output if output.name not in ("", "..") else output.resolve()
    return user_path(named.with_name(f"{named.name}-teaching"))


def saved_schema(output: Path) -> Schema | None:
    path = teaching_folder(output) / "schema.yaml"
    return read_schema(path) if path.exists() else None


def schema_digest(schema: Schema) -> str:
    return hashlib.sha256(json.dumps(to_json(schema)).encode()).hexdigest()[:12]


class Workspace:
    """Get one from `open_workspace`. Its caller lets one thread at a time change it."""

    def __init__(self, settings: TeachSettings, record: Record, draw: Draw) -> None:
        like = [n for n, sketch in enumerate(record.inputs) if draw.overlap(sketch) >= _LEAST_OVERLAP]
        self.input_number = like[0] if like else len(record.inputs)
        """A promise is about the texts that its test was drawn from, so each of these has its own trials."""
        if not like:
            record = replace(record, inputs=(*record.inputs, draw.sketch))
            if self.input_number:
                draw.notes.append(
                    f"The texts of {draw.table.name} differ much from those taught before. "
                    "Your labels are kept, and new rows will test the promise."
                )
        self.settings, self.record, self.draw = settings, record, draw
        self.folder = teaching_folder(settings.output)
        self.labels_file, self.schema_file = self.folder / "labels.csv", self.folder / "schema.yaml"
        self.store: LabelStore | None = None
        """None until there is a schema."""

    def promises(self, schema: Schema, record: Record | None = None) -> dict[str, Promise]:
        record = record or self.record
        return field_promises(schema, record.max_error, record.min_recall)

    def save_record(self, record: Record) -> None:
        if record != self.record:
            self.write(self.folder / "record.json", record.to_json())
            self.record = record

    def edited(self, edit: Edit) -> tuple[LabelStore, Record]:
        """What an edit of the schema would make of the labels and the record."""
        store = (
            self.store.edited(edit) if self.store else LabelStore(self.labels_file, self.draw, edit.schema)
        )
        moved = _moved(self.record.questions, self.store.codes, store.codes, edit) if self.store else {}
        recalls: dict[str, Any] = {}
        for old, own in self.record.min_recall.items():
            if (name := edit.fields.get(old, old)) in edit.schema:
                options = edit.options.get(name, {})
                recalls[name] = (
                    {options.get(o) or o: own[o] for o in own} if isinstance(own, Mapping) else own
                )
        record = replace(self.record, questions={**self.record.questions, **moved}, min_recall=recalls)
        self.promises(edit.schema, record)
        return store, record

    def save_schema(self, store: LabelStore, record: Record) -> None:
        """The table as it was is kept too, since an edit can merge labels."""
        if self.store:
            self.store.export(self.folder / "labels-before-edit.csv")
        earlier = self.record
        self.save_record(record)
        try:
            with atomic_file(self.schema_file, inputs=self.draw.table.inputs) as draft:
                draft.write_text(to_yaml(store.codes.schema), "utf-8")
                store.write()
        except SaysoError:
            with suppress(SaysoError):
                self.save_record(earlier)
            self.record = earlier
            raise
        self.store = store

    def check_output(self) -> None:
        """Only a fit that was taught here is replaced unasked."""
        output = self.settings.output
        if check_destination(output) and not self.settings.overwrite:
            with suppress(SaysoError):
                if fit_digest(read_fit(output)) in self.record.fits:
                    return
            raise exists_error(f"{output} holds another fitted model.")

    def write(self, path: Path, text: str) -> None:
        with atomic_file(path, inputs=self.draw.table.inputs) as draft:
            draft.write_bytes(text.encode())
        sync_folder(self.folder)


@contextmanager
def open_workspace(settings: TeachSettings) -> Iterator[Workspace]:
    """Every fault of the input, the schema or the folders shows here, before the model loads."""
    check_max_error(settings.max_error)
    folder, (table, _) = teaching_folder(settings.output), open_input(settings.source, settings.options)
    check_spares([folder, settings.output], source=table.path)
    earlier = read_record(folder / "record.json")
    state = state_columns(table, settings.columns, usual=earlier.columns if earlier else ())
    record = _record(settings, earlier, state.names)
    workspace = Workspace(settings, record, Draw(table, state, record.seed))
    workspace.check_output()
    schema = _schema(settings, earlier, workspace.schema_file)
    if schema is not None:
        workspace.promises(schema)
    elif record.min_recall:
        raise SaysoError("--min-recall names a field, and there is no schema yet.", "Write the schema first.")
    with writing(folder):
        if not folder.is_dir():
            folder.mkdir(parents=True)
            restrict_to(folder, table.inputs)
    with locked(folder / ".lock") as alone:
        if not alone:
            raise SaysoError(f"Another sayso teach is using {folder}.", "Open its page, or stop it first.")
        if schema is not None:
            workspace.store = LabelStore(workspace.labels_file, workspace.draw, schema)
            workspace.store.refresh()
            if schema != saved_schema(settings.output):
                workspace.write(workspace.schema_file, to_yaml(schema))
        workspace.write(folder / "record.json", record.to_json())
        yield workspace


def _moved(
    questions: Mapping[str, History], old: AnswerCodes, new: AnswerCodes, edit: Edit
) -> dict[str, History]:
    """Each question's history under its new name, so that renaming wins back no risk."""
    names, moved = {owner: question for question, owner in new.owners.items()}, dict[str, History]()
    for question, (field, tag) in old.owners.items():
        options = edit.options.get(name := edit.fields.get(field, field), {})
        if (now := names.get((name, tag and options.get(tag, tag)))) and (history := questions.get(question)):
            # Two options may have swapped names, which leaves the question as it was, but not its labels.
            relabelled = any(
                (options.get(own) or own) != own for own in ([tag] if tag else old.ids[question])
            )
            if now in moved:  # two tags were merged
                history, relabelled = min(history, moved[now], key=lambda each: each.risk), True
            moved[now] = history.relabelled() if relabelled else history
    return moved


def _record(settings: TeachSettings, earlier: Record | None, columns: tuple[str, ...]) -> Record:
    record = earlier or Record(secrets.randbelow(1_000_000) if settings.seed is None else settings.seed)
    if settings.seed not in (None, record.seed):
        raise SaysoError(f"These labels were drawn with --seed {record.seed}.", "Leave it out.")
    if record.columns and len(columns) != len(record.columns):
        raise SaysoError(
            f"These labels are of the text in {show_all(record.columns)}.",
            "Name the same with --column, or choose another -o.",
        )
    if settings.max_error is not None or settings.min_recall:
        record = replace(record, max_error=settings.max_error, min_recall=settings.min_recall or {})
    elif earlier is None:
        record = replace(record, max_error=USUAL_MAX_ERROR)
    given = record.given if settings.schema is None else schema_digest(settings.schema)
    return replace(record, columns=columns, given=given)


def _schema(settings: TeachSettings, earlier: Record | None, file: Path) -> Schema | None:
    """The page edits a copy of the schema. Whichever of the two has changed since the last run counts."""
    given, saved = settings.schema, saved_schema(settings.output)
    if given is None or saved is None or given == saved:
        return given or saved
    last = earlier and earlier.given
    if schema_digest(given) == last:
        return saved
    if schema_digest(saved) != last:
        raise SaysoError(
            f"--schema differs from {file}, which was edited too.",
            "Leave out --schema to keep that one, or delete it to use yours. The labels are kept either way.",
        )
    return given
