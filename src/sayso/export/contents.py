"""What goes into a bundle: its manifest, and a graph for each bucket."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from sayso.backends.bundle import checked_units
from sayso.backends.graph.decoder import read_graph_decoder
from sayso.checkpoint.bundle import Bundle
from sayso.checkpoint.decoder import DecoderConfig, check_weights
from sayso.checkpoint.encoder import EncoderConfig, check_family, is_encoder, read_encoder
from sayso.checkpoint.interface import Checkpoint, UnsupportedError
from sayso.checkpoint.manifest import LONGEST, MOST_BUCKETS, MOST_SLOTS, Format, Manifest
from sayso.decide.adapter.loading import with_adapter
from sayso.decide.fit import Fit
from sayso.errors import SaysoError
from sayso.export.fields import marker_fields, sentence_fields
from sayso.export.graphs import Graph, encoder_graph, scorer_graph
from sayso.export.heads import sentence_heads
from sayso.messages import show, with_setting
from sayso.runtime.engine import Engine

BUCKETS = (256, 512, 1024)
BATCH = OPTION_TOKENS = 16


@dataclass(frozen=True)
class ExportSettings:
    """The keywords of `export` that shape a bundle. None stands for the default."""

    format: Format
    buckets: Sequence[int] | None
    precision: str
    device: str | None
    batch: int | None
    option_tokens: int | None

    def __post_init__(self) -> None:
        if self.format not in ("onnx", "coreml"):
            raise SaysoError(f"There is no format {self.format!r}.", "Choose onnx or coreml.")
        if self.precision not in ("auto", "fp32", "fp16"):
            raise SaysoError(f"A bundle cannot be in {self.precision!r}.", "Choose auto, fp32 or fp16.")
        if self.format == "coreml":
            checked_units(self.device or "all")
        elif self.device not in (None, "cpu"):
            raise SaysoError("An ONNX bundle is the same for every device.", "Leave out the device.")
        if self.device == "neural-engine" and self.precision == "fp32":
            raise SaysoError("The Neural Engine runs only fp16.", "Choose that, or another device.")
        if self.buckets is not None:
            if not isinstance(self.buckets, Sequence) or not 0 < len(self.buckets) <= MOST_BUCKETS:
                raise SaysoError(
                    f"buckets must be a list of 1 to {MOST_BUCKETS} lengths, such as 256 and 512."
                )
            for length in self.buckets:
                _check_size("A bucket", length, 2, LONGEST)
        for name, size in (("The batch", self.batch), ("The longest option", self.option_tokens)):
            _check_size(name, 1 if size is None else size, 1, MOST_SLOTS)
        if (self.batch or BATCH) * (self.option_tokens or OPTION_TOKENS) > MOST_SLOTS:
            raise SaysoError(
                f"The batch times the longest option can be at most {MOST_SLOTS:,}.", "Lower one."
            )


@dataclass(frozen=True)
class Contents:
    """All that differs between the kinds of bundle."""

    graphs: dict[int, Graph]  # by bucket
    keys: dict[str, Any]  # of the manifest
    scoring: Literal["forks", "likelihood"] = "forks"  # how the source must decide, to match the bundle
    samples: int | None = None  # how many of the sample states it is checked on; None for all
    has_heads: bool = False  # whether the graph gives a fit's logits


def _check_size(name: str, size: object, least: int, most: int) -> None:
    if type(size) is not int or not least <= size <= most:
        raise SaysoError(f"{name} must be a whole number from {least} to {most:,}, not {show(size)}.")


def choose_contents(
    checkpoint: Checkpoint, fit: Fit | None, settings: ExportSettings, note: Callable[[str], None]
) -> Callable[[Engine], Contents]:
    """Refuses what cannot be exported before the model is loaded. Returns what plans the rest once it is."""
    if isinstance(checkpoint, Bundle):
        raise SaysoError(
            f"{checkpoint.name} is a bundle already.", f"Export {checkpoint.manifest.source} instead."
        )
    if is_encoder(checkpoint):
        if settings.batch or settings.option_tokens:
            fix = with_setting("Leave out {}.", "batch= and option_tokens=", "--batch and --option-tokens")
            raise SaysoError("An encoder reads all its options in one input.", fix)
        encoder = read_encoder(checkpoint)
        if encoder.kind == "sentence" and fit is None:
            raise SaysoError(
                f"{checkpoint.name} is an encoder that has not learnt to answer yet.",
                "Run sayso fit or sayso train on it, and export the folder that they write.",
            )
        return partial(_encoder_contents, encoder, fit, settings, note)
    if fit is not None:
        raise SaysoError(
            "A language model's fit cannot be exported, since a scorer gives none of what it reads.",
            f"Train an encoder on the same labels (sayso train), or export {fit.base.name} without the fit.",
        )
    with _exportable():
        check_weights(decoder := read_graph_decoder(checkpoint.config), checkpoint.tensors)
    return partial(_scorer_contents, decoder, settings, note)


def check_exportable(checkpoint: Checkpoint) -> None:
    """As much as its config shows, which is enough to spare a download."""
    if is_encoder(checkpoint):
        check_family(checkpoint)
    else:
        with _exportable():
            read_graph_decoder(checkpoint.config)


@contextmanager
def _exportable() -> Iterator[None]:
    try:
        yield
    except UnsupportedError as reason:
        raise SaysoError(
            f"Exporting does not support {reason}.",
            "Choose a Llama, Mistral, Qwen2, Qwen3 or attention-only Granite model, or an encoder.",
        ) from None


def _scorer_contents(
    decoder: DecoderConfig, settings: ExportSettings, note: Callable[[str], None], engine: Engine
) -> Contents:
    if with_adapter(engine, "auto").adapter is not None:
        note("The bundle has the bare model, which is less often right than with sayso's decision adapter.")
    batch, longest = settings.batch or BATCH, settings.option_tokens or OPTION_TOKENS
    buckets = _buckets(settings.buckets, decoder.context - longest, note)
    graphs = {n: scorer_graph(decoder, engine.checkpoint.tensors, n, batch, longest) for n in buckets}
    keys = {"kind": "scorer", "batch": batch, "option_tokens": longest}
    return Contents(graphs, keys, "likelihood", samples=3)  # each is a whole bucket through a language model


def _encoder_contents(
    encoder: EncoderConfig,
    fit: Fit | None,
    settings: ExportSettings,
    note: Callable[[str], None],
    engine: Engine,
) -> Contents:
    fields = fit.fields.values() if fit else ()
    layers = tuple(sorted({encoder.layers, *(layer for field in fields for layer in field.layers)}))
    heads = sentence_heads(engine, fit) if fit and encoder.kind == "sentence" else []
    keys: dict[str, Any] = {
        "kind": encoder.kind,
        "hidden_layers": layers,
        "second_segment": encoder.second_segment,
    }
    if fit is not None:
        keys["fields"] = sentence_fields(fit, heads) if heads else marker_fields(engine, fit)
    buckets = _buckets(settings.buckets, encoder.context, note)
    return Contents(
        {n: encoder_graph(encoder, n, layers, heads) for n in buckets}, keys, has_heads=bool(heads)
    )


def describe_bundle(source: str, engine: Engine, contents: Contents, settings: ExportSettings) -> Manifest:
    info = engine.runtime.info
    half = settings.precision == "fp16" or (settings.precision, settings.format) == ("auto", "coreml")
    return Manifest(
        format=settings.format,
        precision="fp16" if half else "fp32",
        device=settings.device or ("cpu" if settings.format == "onnx" else "all"),
        source=source,
        fingerprint=engine.checkpoint.fingerprint,
        source_digest=engine.checkpoint.digest,
        vocabulary=info.vocabulary,
        context=info.context,
        layers=info.layers,
        width=info.width,
        buckets=tuple(contents.graphs),
        inputs=tuple(next(iter(contents.graphs.values())).inputs),
        before=tuple(engine.tokenizer.before),
        after=tuple(engine.tokenizer.after),
        **contents.keys,
    )


def _buckets(asked: Sequence[int] | None, most: int, note: Callable[[str], None]) -> tuple[int, ...]:
    if most < 2 or (asked is not None and max(asked) > most):
        raise SaysoError(
            f"This model has room for buckets of at most {max(most, 0):,} tokens.", "Ask for smaller ones."
        )
    if asked is not None:
        return tuple(sorted(set(asked)))
    if left := [f"{length:,}" for length in BUCKETS if length > most]:
        note(f"This model has room for {most:,} tokens, so there is no bucket of {' or '.join(left)}.")
    return tuple(sorted({min(length, most) for length in BUCKETS}))
