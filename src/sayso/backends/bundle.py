"""Runs a bundle: each request is padded to the smallest bucket that holds it, and is one call of its graph."""

import functools
import gc
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Floats, Ints
from sayso.backends.coreml.session import core_ml_sessions, has_core_ml
from sayso.backends.encoder_requests import check_request, read_result, rows_read
from sayso.backends.graph.session import Inputs, Session
from sayso.backends.openvino.onnx_session import onnx_sessions
from sayso.checkpoint.bundle import Bundle, damaged
from sayso.checkpoint.encoder import token_types
from sayso.checkpoint.manifest import COMPUTE_UNITS, ENCODER_INPUTS
from sayso.errors import SaysoError
from sayso.messages import with_setting
from sayso.runtime.protocol import Request, Result, RuntimeInfo


@dataclass(frozen=True, eq=False)
class Candidate:
    """One way for a context to go on. Its log-likelihood is that of its tokens, then of any of its endings."""

    given: tuple[int, ...]  # read before its tokens, but not scored
    tokens: tuple[int, ...]
    endings: Ints


@dataclass(frozen=True, eq=False)
class ScorerRequest(Request):
    """A scorer's request, whose tree is the context. `Result.logits` has a row for each candidate."""

    candidates: Sequence[Candidate] = ()


class BundleRuntime:
    def __init__(self, bundle: Bundle, device: str, read: Callable[[], Callable[[int], Session]]) -> None:
        """`read` reads the bundle, and returns what opens a bucket's session."""
        self.bundle, m = bundle, bundle.manifest
        # An encoder keeps its source's context, so that it lays out an input exactly as its source does.
        context = max(m.buckets) if m.kind == "scorer" else m.context
        shape = m.vocabulary, context, m.layers, m.width
        self.info = RuntimeInfo(m.format, m.precision, device, *shape, causal=False, kind=m.kind)
        self.buckets = sorted(m.buckets)
        self.calls = Counter[int]()
        """By bucket."""
        began = time.perf_counter()
        self._session = functools.cache(read())
        self._session(self.buckets[0])
        self.load_seconds = time.perf_counter() - began

    def close(self) -> None:
        """Free the graphs that load on demand, each of which holds a copy of the weights."""
        self._session.cache_clear()
        if self.info.device == "replay":
            gc.collect()  # a replay's operations refer to each other

    def run(self, requests: Sequence[Request]) -> list[Result]:
        for request in requests:  # before any work, since the driver repeats a pass that fails
            self.info.check_adapter(request)
            if self.info.kind != "scorer":
                self._check_encoding(request)
            elif not isinstance(request, ScorerRequest):
                raise SaysoError(
                    f"{self.bundle.name} only scores options.", "Use the model it was exported from."
                )
            self._bucket(request)
        return [self._score(r) if isinstance(r, ScorerRequest) else self._encode(r) for r in requests]

    def _bucket(self, request: Request) -> int:
        length = len(request.tree)
        if length > self.buckets[-1]:
            raise self.bundle.manifest.overflow(self.bundle.name, length)
        return next(bucket for bucket in self.buckets if bucket >= length)

    def _call(self, bucket: int, inputs: Inputs) -> dict[str, Floats]:
        self.calls[bucket] += 1
        return self._session(bucket)({name: inputs[name] for name in self.bundle.manifest.inputs})

    def _check_encoding(self, request: Request) -> None:
        check_request(request, self.info)
        if set(request.layers) - set(self.bundle.manifest.hidden_layers):
            raise SaysoError(
                f"{self.bundle.name} does not give the hidden states that this needs.",
                f"Fit {self.bundle.manifest.source} instead, and export the fitted folder.",
            )

    def outputs(self, request: Request) -> dict[str, Floats]:
        """All that an encoder's graph gives, as an app would get it."""
        tokens, second = request.tree.tokens, self.bundle.manifest.second_segment
        padded = np.zeros((3, 1, self._bucket(request)), np.int32)
        padded[:, 0, : len(tokens)] = tokens, np.ones_like(tokens), token_types(tokens, second)
        return self._call(padded.shape[2], dict(zip(ENCODER_INPUTS, padded, strict=True)))

    def _encode(self, request: Request) -> Result:
        m, outputs = self.bundle.manifest, self.outputs(request)
        rows, shape = rows_read(request), (len(m.hidden_layers), self._bucket(request), m.width)
        if np.shape(outputs.get("hidden_states", ())) != shape or ("scores" in outputs) != (
            m.kind == "marker"
        ):
            raise damaged(
                self.bundle.folder, "its graph does not give the outputs that the manifest describes"
            )
        states = dict(zip(m.hidden_layers, outputs["hidden_states"][:, rows], strict=True))
        scores = outputs["scores"][0, rows, None] if m.kind == "marker" else None
        return read_result(request, m.width, states, scores)

    def _score(self, request: ScorerRequest) -> Result:
        m, bucket, context = self.bundle.manifest, self._bucket(request), request.tree.tokens
        inputs = {
            "context_ids": np.pad(context, (bucket - len(context), 0))[None].astype(np.int32),
            "context_mask": (np.arange(bucket) >= bucket - len(context))[None].astype(np.int32),
            "candidate_ids": np.zeros((m.batch, m.option_tokens), np.int32),
            "candidate_mask": np.zeros((m.batch, m.option_tokens), np.int32),
            "candidate_lengths": np.zeros(m.batch, np.int32),
            "ending_mask": np.zeros((m.batch, m.vocabulary), np.int32),
        }
        for row, candidate in enumerate(request.candidates):
            tokens = candidate.given + candidate.tokens
            inputs["candidate_ids"][row, : len(tokens)] = tokens
            inputs["candidate_mask"][row, len(candidate.given) : len(tokens)] = 1
            inputs["candidate_lengths"][row] = len(tokens)
            inputs["ending_mask"][row, candidate.endings] = 1
        found = self._call(bucket, inputs)["log_likelihoods"][: len(request.candidates), None]
        return Result([], found, np.zeros((0, 0, m.width), np.float32), [])


def open_bundle(
    bundle: Bundle, runtime: str, precision: str, device: str | None, threads: int | None
) -> BundleRuntime:
    m = bundle.manifest
    runtimes = ("auto", "openvino") if m.format == "onnx" else ("auto",)
    if runtime not in runtimes or precision not in ("auto", m.precision):
        raise SaysoError(
            f"{bundle.name} was exported to {m.format} in {m.precision}, which settles its runtime and "
            "precision.",
            "Leave them out.",
        )
    bundle.verify()
    if m.format == "onnx":
        if device not in (None, "cpu"):
            raise SaysoError(
                f"sayso runs an ONNX bundle on the CPU, not on {device!r}.", "Leave out the device."
            )
        return BundleRuntime(bundle, "cpu", lambda: onnx_sessions(bundle, threads))
    if device == "replay":
        from sayso.backends.coreml.replay import Replay

        return BundleRuntime(bundle, device, lambda: functools.partial(Replay, bundle))
    units = checked_units(device or m.device)
    if not has_core_ml():
        raise SaysoError(
            f"{bundle.name} is a Core ML bundle, which needs macOS.",
            with_setting(
                "Export to ONNX instead, or step through it slowly with {}.",
                "device='replay'",
                "--device replay",
            ),
        )
    return BundleRuntime(bundle, units, lambda: core_ml_sessions(bundle, units).__getitem__)


def checked_units(device: str) -> str:
    if device not in COMPUTE_UNITS:
        raise SaysoError(f"Core ML has no device {device!r}.", f"Choose from {', '.join(COMPUTE_UNITS)}.")
    return device
