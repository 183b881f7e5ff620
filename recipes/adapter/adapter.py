"""An adapter on its model: how it answers, and its file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from recipes.adapter.backbone import Backbone
from recipes.adapter.prompt import Wording
from recipes.adapter.readout import new_readout
from recipes.adapter.states import StateCache
from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.schema import Question, YesNo
from sayso.storage import atomic_file

FORMAT = 1


@dataclass(frozen=True)
class Design:
    """What is needed to run an adapter, besides its weights."""

    model: str
    fingerprint: str  # of the model's weights
    wording: Wording
    yes_no_depth: int  # the blocks that a yes/no question runs. Other questions run them all


class Adapter:
    def __init__(self, checkpoint: Checkpoint, design: Design, cache: Path, threads: int) -> None:
        if checkpoint.fingerprint != design.fingerprint:
            raise SystemExit(
                f"This adapter is for {design.model}, whose weights {checkpoint.name} does not have."
            )
        torch.set_num_threads(threads)
        self.design, self.tokenizer = design, Tokenizer(checkpoint)
        states = StateCache(checkpoint, design.wording.opening, cache, threads)
        self.backbone = Backbone(checkpoint, states)
        self.weights: dict[str, Tensor] = {}

    def hidden(self, asked: Sequence[tuple[str, Question]]) -> Tensor:
        """[asked, width]: what the readout reads for each text and question."""
        wording, tokenizer = self.design.wording, self.tokenizer
        pairs = [(wording.state(tokenizer, text), wording.question(tokenizer, q)) for text, q in asked]
        c = self.backbone.config
        depths = [self.design.yes_no_depth if isinstance(q, YesNo) else c.layers for _, q in asked]
        hidden = torch.empty(len(asked), c.width)
        for depth in sorted(set(depths)):
            rows = [row for row, own in enumerate(depths) if own == depth]
            hidden[rows] = self.backbone([pairs[row] for row in rows], self.weights, depth)
        return self.backbone.norm(hidden)

    def initialise(self, first_layer: int, rank: int, sample: Sequence[tuple[str, Question]]) -> None:
        """A LoRA that changes nothing yet, from `first_layer` up, and a readout standardised on `sample`."""
        self.weights = {}
        hidden, yes_no = self.hidden(sample), torch.tensor([isinstance(q, YesNo) for _, q in sample])
        self.weights = new_readout(hidden[yes_no], hidden[~yes_no])
        for (layer, part), linear in self.backbone.linears.items():
            if layer >= first_layer:
                self.weights[f"layers.{layer}.{part}.a"] = (
                    torch.randn(linear.inputs, rank) / linear.inputs**0.5
                )
                self.weights[f"layers.{layer}.{part}.b"] = torch.zeros(rank, linear.outputs)

    def save(self, path: Path) -> None:
        """The LoRA in fp16, and the readout in fp32."""
        tensors = {name: w.half() if name.startswith("layers.") else w for name, w in self.weights.items()}
        write_tensors(path, tensors, {"format": FORMAT, **asdict(self.design)})


def read_adapter(path: Path) -> tuple[Design, dict[str, Tensor]]:
    tensors, header = read_tensors(path)
    if header.pop("format", None) != FORMAT:
        raise SystemExit(f"{path} is not an adapter in format {FORMAT}.")
    wording = Wording(**{part: tuple(tokens) for part, tokens in header.pop("wording").items()})
    return Design(wording=wording, **header), {name: tensor.float() for name, tensor in tensors.items()}


def write_tensors(path: Path, tensors: dict[str, Tensor], header: dict[str, object]) -> None:
    with atomic_file(path) as draft:
        save_file(
            {name: t.detach().contiguous() for name, t in tensors.items()},
            draft,
            {"sayso": json.dumps(header)},
        )


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict]:
    with safe_open(path, "pt") as file:
        return load_file(path), json.loads((file.metadata() or {}).get("sayso", "{}"))
