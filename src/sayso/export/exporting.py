"""From a model to a bundle that has been checked against it."""

import importlib.util
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

from sayso.backends.bundle import BundleRuntime
from sayso.backends.coreml.session import has_core_ml, import_coremltools
from sayso.backends.loader import open_engine
from sayso.checkpoint.bundle import BINARY, BUNDLE
from sayso.checkpoint.digests import file_digest
from sayso.checkpoint.folder import write_settings
from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.manifest import Format, Manifest
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.fit import Fit
from sayso.decide.fit_folder import save_fit
from sayso.decide.loading import find_model
from sayso.decide.readers import open_reader
from sayso.decide.states import state_text
from sayso.errors import ContextError, SaysoError, missing_extra
from sayso.export.checking import SAMPLE_SCHEMA, SAMPLE_STATES, TOLERANCES, Agreement, measure_agreement
from sayso.export.contents import Contents, ExportSettings, check_exportable, choose_contents, describe_bundle
from sayso.export.destination import check_destination, drafted, files_in
from sayso.messages import joined, with_setting
from sayso.schema import Schema, SchemaLike, read_schema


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
    settings = ExportSettings(format, buckets, precision, device, batch, option_tokens)
    if format == "coreml":
        import_coremltools()
    elif importlib.util.find_spec("onnx") is None:
        raise missing_extra("onnx", "Exporting to ONNX")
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
    checkpoint, fit = find_model(model, check=check_exportable)
    notes: list[str] = []
    plan = choose_contents(checkpoint, fit, settings, notes.append)

    source = Decider(open_engine(checkpoint, "openvino", "fp32", None, threads), fit)
    name = checkpoint.name if fit is None else str(Path(model).expanduser().resolve())
    contents = plan(source.engine)
    manifest = describe_bundle(name, source.engine, contents, settings)
    questions = questions or (SAMPLE_SCHEMA if fit is None else fit.schema)
    texts = texts or list(SAMPLE_STATES[: contents.samples])
    source.prompt_tokens(questions, DecideSettings())  # this refuses a bad schema before the work
    if progress:
        progress(0, len(texts))
    folders = checkpoint.sources if fit is None else [*checkpoint.sources, Path(name)]
    with drafted(target, folders) as draft:
        manifest = _write(draft, manifest, contents, checkpoint, fit)
        where = "replay" if format == "coreml" and not has_core_ml() else manifest.device
        rows = [(text, questions) for text in texts]
        bundle = _open_draft(draft, target, where, threads)
        with closing(cast(BundleRuntime, bundle.engine.runtime)) as runtime:
            agreement = _check(source, bundle, contents, rows, progress)
        _write_manifest(draft, manifest.model_copy(update={"check": {"device": where, **asdict(agreement)}}))
    if unused := [f"{bucket:,}" for bucket in manifest.buckets if not runtime.calls[bucket]]:
        notes.append(f"Not checked, as too small for the questions: the bucket of {' or '.join(unused)}.")
    return Exported(
        folder=target,
        format=format,
        kind=manifest.kind,
        precision=manifest.precision,
        buckets=manifest.buckets,
        bytes=sum(manifest.files.values()),
        device=where,
        load_seconds=runtime.load_seconds,
        agreement=agreement,
        notes=notes,
    )


def _write(
    draft: Path, manifest: Manifest, contents: Contents, checkpoint: Checkpoint, fit: Fit | None
) -> Manifest:
    if fit is not None:
        save_fit(fit, draft)
    write_settings(checkpoint, draft)
    graphs = {manifest.graph(bucket): graph for bucket, graph in contents.graphs.items()}
    if manifest.format == "onnx":
        from sayso.export.onnx_files import write_onnx

        write_onnx(graphs, draft, manifest.precision)
    else:
        from sayso.export.coreml_package import write_coreml

        write_coreml(graphs, draft, manifest.precision)
    checkpoint.verify()  # the graphs have just read its weights again
    files = files_in(draft)
    digests = {name: file_digest(draft / name) for name in files if name.endswith(BINARY)}
    manifest = manifest.model_copy(update={"files": files, "digests": digests})
    _write_manifest(draft, manifest)
    return manifest


def _write_manifest(draft: Path, manifest: Manifest) -> None:
    (draft / BUNDLE).write_text(json.dumps(manifest.model_dump(), indent=2) + "\n")


def _open_draft(draft: Path, target: Path, device: str, threads: int | None) -> Decider:
    """Opens it as a user would, under the name that errors should give it."""
    bundle, fit = find_model(draft)
    engine = open_engine(replace(bundle, name=str(target)), device=device, threads=threads)
    # An encoder's rows are laid out as its source lays them out, or else count as too long.
    return Decider(engine, fit, open_reader(engine, buckets=False))


def _check(
    source: Decider,
    bundle: Decider,
    contents: Contents,
    rows: Sequence[tuple[str, Schema]],
    progress: Callable[[int, int], None] | None,
) -> Agreement:
    try:
        agreement = measure_agreement(source, bundle, contents, rows, progress)
    except ContextError as error:
        cause = "The bundle was not written, since no state that it is checked on fits in it (give your own with {}). "
        own = with_setting(cause, "states= and schema=", "--check and --schema")
        raise ContextError(joined(own, error.cause), error.fix) from None
    precision = bundle.engine.runtime.info.precision
    if not agreement.largest_difference <= TOLERANCES[precision]:
        in_fp32 = with_setting("Export it with {}.", "precision='fp32'", "--precision fp32")
        raise SaysoError(
            f"The bundle was not written: it gives {agreement.same:,} of {agreement.answers:,} answers as its "
            f"source does, and a probability differs by {agreement.largest_difference:.2g}, where "
            f"{TOLERANCES[precision]} is allowed.",
            in_fp32 if precision == "fp16" else "Try the other format.",
        )
    return agreement
