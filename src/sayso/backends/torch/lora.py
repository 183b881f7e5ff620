"""An adapter's LoRA on a transformers model, as hooks that are in place only during a pass that uses it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from sayso.arrays import Ints
from sayso.backends.torch.network import Tensor, TorchNetwork
from sayso.checkpoint.adapter import Adapter


class TorchLora:
    def __init__(self, adapter: Adapter, network: TorchNetwork) -> None:
        self._network, model = network, network.model
        terms = adapter.by_projection({name: tuple(w.shape) for name, w in model.named_parameters()})
        self._factors = {
            model.get_submodule(name.removesuffix(".weight")): [network.tensor(m).float() for m in (t.a, t.b)]
            for name, t in terms.items()
        }

    @contextmanager
    def acting_on(self, rows: Ints) -> Iterator[None]:
        chosen = self._network.tensor(rows)
        with ExitStack() as stack:
            for layer, (a, b) in self._factors.items():
                stack.enter_context(layer.register_forward_hook(partial(_add_term, chosen, a, b)))
            yield


def _add_term(rows: Tensor, a: Tensor, b: Tensor, _layer: Any, inputs: tuple[Tensor], y: Tensor) -> None:
    """The input and the output are each [1, tokens, channels]. The term is in fp32, whatever they are in."""
    y[0, rows] = y[0, rows].float().addmm(inputs[0][0, rows].float() @ a, b).to(y.dtype)
