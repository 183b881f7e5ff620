"""Runs an encoder on OpenVINO. Short inputs are laid end to end, under a mask that keeps them apart."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sayso.arrays import Floats, ints
from sayso.backends.encoder_requests import check_request, encoder_info, read_result, rows_read
from sayso.backends.graph.encoder import EncoderNetwork, attention_bias, position_tables
from sayso.backends.graph.operations import MASKED
from sayso.backends.openvino.compiler import cpu_settings, has_bf16
from sayso.backends.openvino.library import core, ops, ov
from sayso.backends.openvino.operations import OpenVinoOperations
from sayso.checkpoint.encoder import EncoderConfig, token_types
from sayso.runtime.protocol import Request, Result

_BLOCK = 192  # tokens that run together: more would waste attention, and fewer would slow the matmuls


class EncoderRuntime:
    def __init__(self, encoder: EncoderConfig, precision: str, threads: int | None) -> None:
        self._config = encoder
        if precision == "auto":
            precision = "bf16" if has_bf16() else "fp32"
        self.info = encoder_info(encoder, "openvino", precision, "cpu")
        config = cpu_settings(threads, bf16=precision != "fp32" and has_bf16())
        self._request = core.compile_model(_graph(encoder, precision), "CPU", config).create_infer_request()

    def run(self, requests: Sequence[Request]) -> list[Result]:
        for request in requests:
            check_request(request, self.info)
        return [result for block in _blocks(requests) for result in self._run_block(block)]

    def _run_block(self, block: Sequence[Request]) -> Iterator[Result]:
        e, sizes = self._config, [len(request.tree) for request in block]
        starts = np.cumsum([0, *sizes[:-1]])
        rows = [rows_read(request) + start for request, start in zip(block, starts, strict=True)]
        inputs = [
            np.concatenate([request.tree.tokens for request in block]),
            np.concatenate([token_types(request.tree.tokens, e.second_segment) for request in block]),
            np.concatenate([*rows, [0]]),  # never empty
            *position_tables(e, np.concatenate([np.arange(size) for size in sizes])).values(),
            *(_mask(e, sizes, reach) for reach in dict.fromkeys(e.reaches)),
        ]
        outputs = list(self._request.infer(inputs, share_inputs=True, share_outputs=True).values())
        start = 0
        for request, own in zip(block, rows, strict=True):
            read = [output[start : start + len(own)] for output in outputs]
            scores = read.pop() if e.kind == "marker" else None
            yield read_result(request, e.width, dict(enumerate(read, 1)), scores)
            start += len(own)


def _graph(encoder: EncoderConfig, precision: str) -> Any:
    """(tokens, types, rows, position tables, masks) -> each layer's states at the rows, then their scores"""
    tokens, types, rows = (ops.parameter([-1], np.int64) for _ in range(3))
    tables = {
        name: ops.parameter([*table.shape[:-2], -1, table.shape[-1]], np.float32)
        for name, table in position_tables(encoder, ints([0])).items()
    }
    masks = {
        reach: ops.parameter([1, encoder.bias_heads, -1, -1], np.float32)
        for reach in dict.fromkeys(encoder.reaches)
    }
    network = EncoderNetwork(OpenVinoOperations(precision), encoder)
    outputs = [ops.gather(state, rows, 0) for state in network.states(tokens, types, tables, masks)]
    if encoder.kind == "marker":
        outputs.append(network.scores(outputs[-1]))
    return ov.Model(outputs, [tokens, types, rows, *tables.values(), *masks.values()])


def _mask(encoder: EncoderConfig, sizes: Sequence[int], reach: int | None) -> Floats:
    mask = np.full((1, encoder.bias_heads, sum(sizes), sum(sizes)), MASKED, np.float32)
    start = 0
    for size in sizes:
        bias = attention_bias(encoder, size, reach)
        mask[..., start : start + size, start : start + size] = 0 if bias is None else bias
        start += size
    return mask


def _blocks(requests: Sequence[Request]) -> list[list[Request]]:
    blocks: list[list[Request]] = []
    room = 0
    for request in requests:
        if len(request.tree) > room or not blocks:
            blocks.append([])
            room = _BLOCK
        blocks[-1].append(request)
        room -= len(request.tree)
    return blocks
