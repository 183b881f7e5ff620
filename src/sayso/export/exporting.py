"""From a model to a bundle that has been checked against it."""

import importlib.util
import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

from sayso.backends.bundle import BundleRuntime
from sayso.backends.coreml.session import has_core_ml
from sayso.backends.loader import open_engine
from sayso.checkpoint.bundle import Format
from sayso.checkpoint.manifest import Manifest
from sayso.checkpoint.source import BUNDLE, SETTINGS, Checkpoint
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.fit import Fit
from sayso.decide.fit_folder import save_fit
from sayso.decide.loading import find_model, open_model
from sayso.decide.readers import open_reader
from sayso.decide.states import state_text
from sayso.errors import ContextError, SaysoError, missing_extra
from sayso.export.checking import SAMPLE_SCHEMA, SAMPLE_STATES, TOLERANCES, Agreement, measure_agreement
from sayso.export.contents import Choices, check_source, plan_contents
from sayso.export.destination import check_destination, drafted, files_in
from sayso.export.graphs import Graph
from sayso.schema import Schema, SchemaLike, read_schema

_LIBRARIES = {"onnx": ("onnx", "Exporting to ONNX"), "coreml": ("coremltools", "Exporting to Core ML")}
_SCORER_SAMPLES = 3  # each is a whole bucket through a language model


@dataclass(frozen=True)
class Exported:
    """What `export` wrote, and what its check found."""

    folder: Path
    format: str
    kind: str
    precision: str
    buckets: tuple[int, ...]
    bytes: int
    device: str
    """Where it was checked. For Core ML away from macOS, that is "replay"."""
    load_seconds: float
    agreement: Agreement
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"folder": str(self.folder)}


def export(
    model: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    format: Format = "onnx",
    *,
    buckets: Sequence[int] | None = None,
    precision: str = "auto",
    device: str | None = None,
    batch: int | None = None,
    option_tokens: int | None = None,
    states: Iterable[Any] | None = None,
    schema: SchemaLike | None = None,
    threads: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Exported:
    """Write a model, given by its name or folder, as a bundle for `sayso.load` or your own app.

    `buckets` are the inputs' fixed lengths. A language model scores `batch` options in a call, each of up
    to `option_tokens` tokens. `device` is Core ML's usual compute units. The bundle is checked against the
    model on `states` and `schema`, or on samples, and is written only if they agree. `progress` is called
    with the states that have been checked and their total, first as the writing begins.
    """
    choices = Choices(format, buckets, precision, device, batch, option_tokens)
    if importlib.util.find_spec(_LIBRARIES[format][0]) is None:
        raise missing_extra(format, _LIBRARIES[format][1])
    if not isinstance(model, str | os.PathLike):
        raise SaysoError(
            f"Give a model's name or folder, not a {type(model).__name__}.", "Save a fitted one first."
        )
    if states is not None and (isinstance(states, str | bytes | Mapping) or not isinstance(states, Iterable)):
        raise SaysoError("states must be a list or other iterable of states.")
    texts = None if states is None else [state_text(state) for state in states]
    if texts == []:
        raise SaysoError(
            "There are no states to check the bundle on.", "Give some, or leave them out for samples."
        )
    target, questions = check_destination(folder), None if schema is None else read_schema(schema)
    checkpoint, fit = find_model(model)
    check_source(checkpoint, fit, choices)

    source = Decider(open_engine(checkpoint, "openvino", "fp32", None, threads), fit)
    name = checkpoint.name if fit is None else str(Path(model).expanduser().resolve())
    notes: list[str] = []
    manifest, graphs = plan_contents(name, source.engine, fit, choices, notes.append)
    questions = questions or (SAMPLE_SCHEMA if fit is None else fit.schema)
    texts = texts or list(SAMPLE_STATES[: _SCORER_SAMPLES if manifest.kind == "scorer" else None])
    source.prompt_tokens(
        questions, DecideSettings()
    )  # a schema that it cannot answer is refused before the work
    if progress:
        progress(0, len(texts))
    with drafted(target) as draft:
        manifest = _write(draft, manifest, graphs, checkpoint, fit)
        where = "replay" if format == "coreml" and not has_core_ml() else manifest.device
        rows = [(text, questions) for text in texts]
        agreement, runtime = _check(source, draft, target, where, rows, threads, progress)
        _write_manifest(draft, manifest.model_copy(update={"check": {"device": where, **asdict(agreement)}}))
    if unused := [f"{bucket:,}" for bucket in manifest.buckets if not runtime.calls[bucket]]:
        notes.append(f"Not checked, as too small for the questions: the bucket of {' or '.join(unused)}.")
    shape = manifest.format, manifest.kind, manifest.precision, manifest.buckets
    return Exported(
        target, *shape, sum(manifest.files.values()), where, runtime.load_seconds, agreement, notes
    )


def _write(
    draft: Path, manifest: Manifest, graphs: Mapping[str, Graph], checkpoint: Checkpoint, fit: Fit | None
) -> Manifest:
    if fit is not None:
        save_fit(fit, draft)
    for name in SETTINGS:
        if (checkpoint.folder / name).is_file():
            shutil.copyfile(checkpoint.folder / name, draft / name)
    if manifest.format == "onnx":
        from sayso.export.onnx_files import write_onnx

        write_onnx(graphs, draft, manifest.precision)
    else:
        from sayso.export.coreml_package import write_coreml

        write_coreml(graphs, draft, manifest.precision)
    manifest = manifest.model_copy(update={"files": files_in(draft)})
    _write_manifest(draft, manifest)
    return manifest


def _write_manifest(draft: Path, manifest: Manifest) -> None:
    (draft / BUNDLE).write_text(json.dumps(manifest.model_dump(), indent=2) + "\n")


def _check(
    source: Decider,
    draft: Path,
    target: Path,
    device: str,
    rows: Sequence[tuple[str, Schema]],
    threads: int | None,
    progress: Callable[[int, int], None] | None,
) -> tuple[Agreement, BundleRuntime]:
    """The draft is opened as a user would open it."""
    engine, fit = open_model(draft, "auto", "auto", device, threads)
    runtime = cast(BundleRuntime, engine.runtime)
    # An encoder's rows are laid out as its source lays them out, or else count as too long.
    bundle = Decider(engine, fit, open_reader(engine, buckets=False))
    precision = runtime.info.precision
    try:
        agreement = measure_agreement(source, bundle, rows, progress)
    except ContextError as error:
        raise ContextError(
            "The bundle was not written, since no state that it is checked on fits in it (give your own with "
            f"--check and --schema). {str(error).replace(str(draft), str(target))}"
        ) from None
    if not agreement.largest_difference <= TOLERANCES[precision]:
        fix = "Export it with --precision fp32" if precision == "fp16" else "Try the other format"
        raise SaysoError(
            f"The bundle was not written: it gives {agreement.same:,} of {agreement.answers:,} answers as its "
            f"source does, and a probability differs by {agreement.largest_difference:.2g}, where "
            f"{TOLERANCES[precision]} is allowed. {fix}."
        )
    return agreement, runtime
