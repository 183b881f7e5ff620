"""From rows to a trained encoder's folder."""

import functools
import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

from sayso.backends.loader import MAX_THREADS, need_torch, open_engine
from sayso.backends.support import check_architecture
from sayso.checkpoint.encoder import FAMILY_NAMES, is_encoder, read_encoder
from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.markers import TYPES, Markers, question_type, read_markers, write_markers
from sayso.checkpoint.source import find_checkpoint
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.decide.adapter.loading import AdapterChoice
from sayso.decide.decider import Decider
from sayso.decide.fit import Fit
from sayso.decide.fit_folder import is_fit_folder, read_fit, save_fit
from sayso.decide.loading import find_model, open_model
from sayso.decide.marker_layout import MarkerLayout
from sayso.decide.prompt import write_encoder_prompt
from sayso.decide.readers import open_reader
from sayso.errors import SaysoError
from sayso.learn.example_reader import read_examples
from sayso.learn.examples import Example, Examples, at_row
from sayso.learn.fitting import fit_readings
from sayso.learn.promise import check_max_error, field_promises
from sayso.learn.readings import StateReader
from sayso.learn.summary import FitSummary
from sayso.learn.trained_labels import read_trained_labels, without_trained_labels, write_trained_labels
from sayso.learn.training.batches import EncodedRow, Target
from sayso.learn.training.distillation import Teacher, choose_teacher, one_hot_targets, teacher_targets
from sayso.learn.training.folders import check_output, encoder_draft, open_resume, unfinished_teacher
from sayso.learn.training.settings import DEFAULT_ENCODER, TrainSettings, Update, Watcher, setting_error
from sayso.learn.training.split import Split, split_rows
from sayso.messages import Wording, show
from sayso.schema import Schema, SchemaLike, read_schema, to_json

Name = str | os.PathLike[str]


@dataclass(frozen=True)
class Trained:
    """What a run did. `marker.json` keeps it."""

    base: str
    rows: int  # that it learnt from
    held_out: int
    epochs: float
    steps: int
    best_step: int  # whose weights were kept
    stopped_early: bool
    tokens: int
    seconds: float  # in the training loop, summed over resumed runs
    accuracy: float  # on held-out rows; where a teacher labelled them, agreement with it
    log_loss: float
    notes: Sequence[str]
    fit: FitSummary | None = None  # if the rows share a schema


def train_encoder(
    examples: Any,
    output: Name,
    schema: SchemaLike | None = None,
    *,
    model: Name = DEFAULT_ENCODER,
    teacher: Name | None = None,
    adapter: AdapterChoice = "auto",
    device: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
    restart: bool = False,
    watch: Watcher = lambda update: None,
    **settings: Any,
) -> Trained:
    """Fine-tune an encoder checkpoint into a marker encoder, which `sayso.load(output)` then opens.

    `examples` are rows of `{"state": ..., "gold": {field: label}}`, which may have their own "questions".
    With a `teacher` (a fitted folder, or any model) they need no labels, and `adapter` is the teacher's.
    `settings` are `epochs`, `minutes`, `learning_rate`, `batch_tokens`, `seed`, `truncate` and `max_error`.
    The same call resumes an unfinished run.
    """
    if unknown := sorted(settings.keys() - (known := asdict(TrainSettings()))):
        raise SaysoError(f"There is no setting {show(unknown[0])}.", f"Choose from {', '.join(known)}.")
    chosen = TrainSettings(**settings)
    check_training(chosen, threads)
    folder = check_output(output, overwrite, model, teacher)
    questions = stored_schema(teacher, model) if schema is None else read_schema(schema)
    examples = read_examples(examples, questions, need_labels=teacher is None)
    rows = examples.rows
    split = split_rows(rows, chosen.max_error)
    shared = _shared_schema(rows, questions, chosen.max_error)
    checkpoint = find_model(model, check=check_architecture)[0]
    layout, seen = _layout(checkpoint), read_trained_labels(checkpoint)
    marked = functools.cache(lambda own: {b.name: layout.mark(b) for b in write_encoder_prompt(own).branches})
    states = []
    for row in rows:
        with at_row(row.where):
            states.append(layout.state(row.text, list(marked(row.schema).values()), chosen.truncate))
    notes = list(examples.notes)
    if cut := sum(tokens_cut > 0 for _, tokens_cut in states):
        notes.append(f"States that were cut to fit the context: {cut:,}.")

    from sayso.learn.training.loop import TrainingLoop
    from sayso.learn.training.network import open_network

    with open_network(checkpoint, layout, chosen.seed, device, threads) as network:
        tutor = None
        if teacher is not None:
            tutor = choose_teacher(
                Decider(*open_model(teacher, "auto", "auto", device, threads, adapter=adapter)),
                None if restart else unfinished_teacher(folder),
            )
        with open_resume(folder, _stamp(rows, checkpoint, tutor, chosen), restart, examples.inputs) as resume:
            targets = list(map(one_hot_targets, rows))
            if tutor is not None:
                soft = teacher_targets(tutor, rows, chosen.truncate, resume, watch)
                targets = [answers | labels for answers, labels in zip(soft, targets, strict=True)]
                del tutor  # frees the teacher's memory

            def encoded(index: int) -> EncodedRow:
                own = rows[index].schema
                questions = [
                    Target(tokens, targets[index].get(name), own[name].ordered, question_type(own[name]))
                    for name, tokens in marked(own).items()
                ]
                return EncodedRow(states[index][0], questions)

            state, validation = TrainingLoop(network, layout, chosen, resume).run(
                list(map(encoded, split.train)), list(map(encoded, split.validation)), watch
            )
            trained = Trained(
                base=checkpoint.name,
                rows=len(split.train),
                held_out=len(rows) - len(split.train),
                epochs=round(state.rows / len(split.train), 2),
                steps=state.steps,
                best_step=state.best_step,
                stopped_early=state.stopped_early,
                tokens=state.tokens,
                seconds=round(state.seconds, 1),
                accuracy=validation.accuracy,
                log_loss=validation.loss,
                notes=notes,
            )
            # A type of question that training never met gets the most cautious temperature.
            temperatures = (
                dict.fromkeys(TYPES, max(validation.temperatures.values())) | validation.temperatures
            )
            record = {k: v for k, v in asdict(trained).items() if k != "fit"} | {"settings": asdict(chosen)}
            with encoder_draft(folder, examples.inputs) as draft:
                network.save(draft)
                write_trained_labels(seen, (rows[index] for index in split.train), draft)
                write_markers(replace(layout.markers, temperatures=temperatures, training=record), draft)
                if shared is not None:
                    fit = _calibrate(draft, shared, rows, split, chosen, threads, watch)
                    save_fit(
                        replace(fit, base=replace(fit.base, name=str(folder)), columns=examples.columns),
                        draft,
                        beside_weights=True,
                    )
                    trained = replace(trained, fit=FitSummary.from_dict(fit.summary))
    return trained


def check_training(settings: TrainSettings, threads: int | None) -> None:
    """All that can be refused before the rows are read."""
    check_max_error(settings.max_error)
    if threads is not None and not (type(threads) is int and 1 <= threads <= MAX_THREADS):
        raise setting_error("threads", f"a whole number from 1 to {MAX_THREADS:,}", threads)
    need_torch("Training")


def stored_schema(*models: Name | None) -> Schema | None:
    """The first that one of these models holds."""
    return next((read_fit(name).schema for name in models if name is not None and is_fit_folder(name)), None)


def _shared_schema(rows: Sequence[Example], given: Schema | None, max_error: float | None) -> Schema | None:
    """The schema that the folder will hold, and be calibrated for."""
    schemas = {cast(Schema, row.questions) for row in rows}
    shared = given if given in schemas else next(iter(schemas)) if len(schemas) == 1 else None
    if shared is None and max_error is not None:
        fix = "Name the one that it is for ({}), or leave out {}."
        raise SaysoError(
            "An error promise is for one schema, and these rows have many.",
            Wording(fix.format("schema=", "max_error"), fix.format("--schema", "--max-error")),
        )
    return shared


def _layout(checkpoint: Checkpoint) -> MarkerLayout:
    if not is_encoder(checkpoint):
        raise SaysoError(
            f"{checkpoint.name} is not an encoder.",
            f"Train a {FAMILY_NAMES} one, such as {DEFAULT_ENCODER}, or use sayso fit for a language model.",
        )
    encoder, tokenizer = read_encoder(checkpoint), Tokenizer(checkpoint)
    if tokenizer.size > encoder.vocabulary:
        raise SaysoError(
            f"The tokenizer of {checkpoint.name} has more tokens than the model.",
            "Use the one that it was trained with.",
        )
    if encoder.kind == "marker":
        return MarkerLayout(tokenizer, read_markers(checkpoint), encoder.context)
    segments = encoder.family == "bert" and checkpoint.config.get("type_vocab_size", 2) > 1
    return MarkerLayout(
        tokenizer, Markers(encoder.vocabulary, encoder.vocabulary + 1, segments), encoder.context
    )


def _stamp(
    rows: Sequence[Example], base: Checkpoint, teacher: Teacher | None, settings: TrainSettings
) -> dict[str, str]:
    """What a resumed run must share with the unfinished one. Resume folders store these keys and values."""
    written = functools.cache(lambda schema: hashlib.sha256(json.dumps(to_json(schema)).encode()).hexdigest())
    digest = hashlib.sha256()
    for row in rows:
        digest.update(json.dumps([row.text, written(row.schema), row.gold]).encode())
    return {
        "rows or questions": digest.hexdigest(),
        "weights to start from": base.fingerprint,
        "teaching": teacher.identity if teacher else "",
        "settings": json.dumps(asdict(settings)),
    }


def _calibrate(
    draft: Path,
    schema: Schema,
    rows: Sequence[Example],
    split: Split,
    settings: TrainSettings,
    threads: int | None,
    watch: Watcher,
) -> Fit:
    """Calibrates on the runtime that will answer, so that a promise is about the numbers that users get."""
    engine = open_engine(find_checkpoint(draft), threads=threads)
    held_out = [
        rows[i] for i in (*split.test, *split.validation) if rows[i].gold and rows[i].questions == schema
    ]
    examples = without_trained_labels(Examples(held_out, []), read_trained_labels(engine.checkpoint))
    states = StateReader(open_reader(engine), schema, heads=False, truncate=settings.truncate)
    readings = states.read_examples(
        examples.rows, lambda done, total: watch(Update("Calibrating", done / total, rows=done))
    )
    promises, tests = field_promises(schema, settings.max_error), {rows[index].text for index in split.test}
    return fit_readings(states, examples, readings, promises, test_texts=tests).fit
