"""What goes into a bundle: its manifest, and a graph for each bucket."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sayso.backends.bundle import checked_units
from sayso.checkpoint.bundle import Bundle, Format
from sayso.checkpoint.decoder import UnsupportedError, check_weights, read_decoder
from sayso.checkpoint.encoder import is_encoder, read_encoder
from sayso.checkpoint.manifest import LONGEST, MOST_BUCKETS, MOST_SLOTS, Manifest
from sayso.checkpoint.source import Checkpoint
from sayso.decide.fit import Fit
from sayso.errors import SaysoError
from sayso.export.fields import marker_fields, sentence_fields
from sayso.export.graphs import Graph, encoder_graph, scorer_graph
from sayso.export.heads import sentence_heads
from sayso.runtime.engine import Engine

BUCKETS = (256, 512, 1024)
BATCH = OPTION_TOKENS = 16


@dataclass(frozen=True)
class Choices:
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


def _check_size(name: str, size: object, least: int, most: int) -> None:
    if type(size) is not int or not least <= size <= most:
        raise SaysoError(f"{name} must be a whole number from {least} to {most:,}, not {size!r}.")


def check_source(checkpoint: Checkpoint, fit: Fit | None, choices: Choices) -> None:
    """Refuse what cannot be exported, before the model is loaded."""
    if isinstance(checkpoint, Bundle):
        raise SaysoError(
            f"{checkpoint.name} is a bundle already.", f"Export {checkpoint.manifest.source} instead."
        )
    if is_encoder(checkpoint):
        if choices.batch or choices.option_tokens:
            raise SaysoError(
                "An encoder reads all its options in one input.", "Leave out --batch and --option-tokens."
            )
        if read_encoder(checkpoint).kind == "sentence" and fit is None:
            raise SaysoError(
                f"{checkpoint.name} is an encoder that has not learnt to answer yet.",
                "Run sayso fit or sayso train on it, and export the folder that they write.",
            )
        return
    if fit is not None:
        raise SaysoError(
            "A language model's fit cannot be exported, since a scorer gives none of what it reads.",
            f"Train an encoder on the same labels (sayso train), or export {fit.base.name} without the fit.",
        )
    try:
        check_weights(read_decoder(checkpoint.config), checkpoint.tensors)
    except UnsupportedError as reason:
        raise SaysoError(
            f"Exporting does not support {reason}.",
            "Choose a Llama, Mistral, Qwen2, Qwen3 or attention-only Granite model, or an encoder.",
        ) from None


def plan_contents(
    source: str, engine: Engine, fit: Fit | None, choices: Choices, note: Callable[[str], None]
) -> tuple[Manifest, dict[str, Graph]]:
    info, checkpoint = engine.runtime.info, engine.checkpoint
    own: dict[str, Any]
    if info.kind == "language":
        batch, longest = choices.batch or BATCH, choices.option_tokens or OPTION_TOKENS
        own = {"kind": "scorer", "batch": batch, "option_tokens": longest}
        buckets = _buckets(choices.buckets, info.context - longest, note)
        architecture, weights = read_decoder(checkpoint.config), checkpoint.tensors
        graphs = [scorer_graph(architecture, weights, length, batch, longest) for length in buckets]
    else:
        encoder, fields = read_encoder(checkpoint), fit.fields.values() if fit else ()
        layers = tuple(sorted({info.layers, *(layer for field in fields for layer in field.layers)}))
        heads = sentence_heads(engine, fit) if fit and info.kind == "sentence" else []
        own = {"kind": info.kind, "hidden_layers": layers, "second_segment": encoder.second_segment}
        if fit is not None:
            own["fields"] = sentence_fields(fit, heads) if heads else marker_fields(engine, fit)
        buckets = _buckets(choices.buckets, info.context, note)
        graphs = [encoder_graph(encoder, length, layers, heads) for length in buckets]
    half = choices.precision == "fp16" or (choices.precision, choices.format) == ("auto", "coreml")
    manifest = Manifest(
        format=choices.format,
        precision="fp16" if half else "fp32",
        device=choices.device or ("cpu" if choices.format == "onnx" else "all"),
        source=source,
        fingerprint=checkpoint.fingerprint,
        vocabulary=info.vocabulary,
        context=info.context,
        layers=info.layers,
        width=info.width,
        buckets=buckets,
        inputs=tuple(graphs[0].inputs),
        before=tuple(engine.tokenizer.before),
        after=tuple(engine.tokenizer.after),
        **own,
    )
    return manifest, {manifest.graph(length): graph for length, graph in zip(buckets, graphs, strict=True)}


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
