"""The manifest that says what a bundle's graphs take and give."""

import hashlib
import json
import shlex
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from sayso.errors import ContextError
from sayso.storage import check_format

Format = Literal["onnx", "coreml"]

VERSION = 2
PACKAGE = "model.mlpackage"
WEIGHTS = "weights.bin"
COMPUTE_UNITS = {"cpu": "CPU_ONLY", "neural-engine": "CPU_AND_NE", "gpu": "CPU_AND_GPU", "all": "ALL"}
# A graph holds every attention score, and a scorer every logit, at once.
LONGEST, MOST_SLOTS, MOST_BUCKETS = 8192, 2048, 8
ENCODER_INPUTS = "input_ids", "attention_mask", "token_type_ids"  # only BERT has the last
SCORER_INPUTS = (
    "context_ids",
    "context_mask",
    "candidate_ids",
    "candidate_mask",
    "candidate_lengths",
    "ending_mask",
)


class BucketError(ContextError):
    """An input that a bundle could read if it were exported with a larger bucket."""


class Manifest(BaseModel):
    """docs/formats.md describes each key."""

    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)

    bundle_format: PositiveInt = VERSION
    format: Format
    kind: Literal["marker", "sentence", "scorer"]
    precision: Literal["fp32", "fp16"]
    device: str
    source: str
    fingerprint: str
    source_digest: str | None = None
    vocabulary: PositiveInt
    context: PositiveInt
    layers: PositiveInt
    width: PositiveInt
    buckets: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
    inputs: tuple[str, ...]
    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    hidden_layers: tuple[PositiveInt, ...] = ()
    second_segment: int | None = None
    batch: int = 0
    option_tokens: int = 0
    fields: tuple[dict[str, Any], ...] = ()
    files: dict[str, int] = {}
    digests: dict[str, str] = {}
    check: dict[str, Any] = {}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.kind == "scorer" and min(self.batch, self.option_tokens) < 1:
            raise ValueError("a scorer needs batch and option_tokens")
        if self.batch * self.option_tokens > MOST_SLOTS or max(self.buckets) > self.longest:
            raise ValueError("its buckets or batch are larger than an export makes them")
        if self.kind != "scorer" and self.layers not in self.hidden_layers:
            raise ValueError("hidden_layers lacks the last layer")
        if self.inputs not in (
            [SCORER_INPUTS] if self.kind == "scorer" else [ENCODER_INPUTS, ENCODER_INPUTS[:2]]
        ):
            raise ValueError(f"these are not the inputs of a {self.kind} graph")
        if any(PurePosixPath(name).is_absolute() or ".." in name or "\\" in name for name in self.files):
            raise ValueError("it names a file outside the folder")
        return self

    def graph(self, bucket: int) -> str:
        """A bucket's ONNX file, or its function in the Core ML package."""
        if self.format == "onnx":
            return f"model-{bucket}.onnx"
        return f"length_{bucket}" if len(self.buckets) > 1 else "main"

    @property
    def longest(self) -> int:
        """The largest bucket that its source could be exported with."""
        return min(self.context - self.option_tokens, LONGEST)

    @property
    def longest_option(self) -> int:
        """The longest option that `command` makes room for. Half of the context is left for the prompt."""
        return min(self.context // 2, MOST_SLOTS)

    def command(self, folder: str, *, length: int = 0, option_tokens: int = 0) -> str:
        """The command that exports it again, with room for an input or an option of this many tokens."""
        option_tokens = max(self.option_tokens, min(_next_power_of_two(option_tokens), self.longest_option))
        most = min(self.context - option_tokens, LONGEST)
        lengths = {
            min(bucket, most) for bucket in (*self.buckets, max(*self.buckets, _next_power_of_two(length)))
        }
        buckets = ",".join(map(str, sorted(lengths)[-MOST_BUCKETS:]))
        words = [self.source, "--format", self.format, "--buckets", buckets]
        if self.kind == "scorer":
            batch = max(1, min(self.batch, MOST_SLOTS // option_tokens))
            words += ["--batch", str(batch), "--option-tokens", str(option_tokens)]
        if self.format == "coreml" and self.device != "all":
            words += ["--device", self.device]
        return "sayso export " + shlex.join([*words, "--precision", self.precision, "-o", folder])

    def overflow(self, folder: str, length: int) -> ContextError:
        """The error for an input that no bucket holds."""
        fix = (
            f"Shorten it, or run: {self.command(folder, length=length)}"
            if length <= self.longest
            else f"Shorten it: sayso export makes this model none larger than {self.longest:,}."
        )
        return (BucketError if length <= self.longest else ContextError)(
            f"The state and its questions take {length:,} tokens, and the bundle's largest bucket is "
            f"{max(self.buckets):,}.",
            fix,
        )


def tensor_name(values: NDArray[Any]) -> str:
    """In an ONNX bundle, a tensor is named by a digest of its content."""
    digest = hashlib.sha256(f"{values.dtype}{values.shape}".encode())
    digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return f"w{digest.hexdigest()[:24]}"


def _next_power_of_two(tokens: int) -> int:
    return 1 << (tokens - 1).bit_length() if tokens else 0


def parse_manifest(text: bytes, folder: Path) -> Manifest:
    """Raises a `ValueError` that says what is wrong with a damaged one."""
    stored = json.loads(text)
    if not isinstance(stored, dict) or "bundle_format" not in stored:
        raise ValueError("it lacks 'bundle_format'")
    check_format(folder, "bundle", stored["bundle_format"], VERSION)
    try:
        return Manifest.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(": ".join([*map(str, first["loc"]), first["msg"]])) from None
