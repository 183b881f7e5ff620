"""What every encoder's runtime does with a request, before and after the network."""

from collections.abc import Mapping

import numpy as np

from sayso.arrays import Floats, Ints, ints
from sayso.checkpoint.encoder import EncoderConfig
from sayso.errors import ContextError, SaysoError
from sayso.runtime.protocol import Request, Result, RuntimeInfo


def encoder_info(encoder: EncoderConfig, name: str, precision: str, device: str) -> RuntimeInfo:
    shape = encoder.vocabulary, encoder.context, encoder.layers, encoder.width
    return RuntimeInfo(name, precision, device, *shape, causal=False, kind=encoder.kind)


def check_request(request: Request, info: RuntimeInfo) -> None:
    info.check_adapter(request)
    tree = request.tree
    chain = np.array_equal(tree.parents, np.arange(len(tree)) - 1)
    if not chain or request.prefix is not None or request.picks or request.keep:
        raise SaysoError(
            "An encoder reads a whole text, and predicts no next token.", "Use a language model."
        )
    if len(request.logits) and info.kind != "marker":
        raise SaysoError("This encoder has no head that scores options.", "Train one with: sayso train")
    if len(tree) > info.context:
        raise ContextError(
            f"The input has {len(tree):,} tokens, and the model reads at most {info.context:,}.",
            "Shorten it.",
        )
    nodes, layers = rows_read(request), ints(request.layers)
    for numbers, stop in ((tree.tokens, info.vocabulary), (nodes, len(tree)), (layers - 1, info.layers)):
        if len(numbers) and not 0 <= numbers.min() <= numbers.max() < stop:
            raise ValueError("A request names a token, node or layer that does not exist.")


def rows_read(request: Request) -> Ints:
    return np.concatenate([ints(request.logits), ints(request.hidden)])


def read_result(request: Request, width: int, states: Mapping[int, Floats], scores: Floats | None) -> Result:
    """`states`, by layer, and `scores` have a row for each of `rows_read`."""
    count = len(request.logits)
    hidden = np.array([states[layer][count:] for layer in request.layers], np.float32)
    logits = np.zeros((0, 1), np.float32) if scores is None else scores[:count].astype(np.float32)
    return Result([], logits, hidden.reshape(len(request.layers), len(request.hidden), width), [])
