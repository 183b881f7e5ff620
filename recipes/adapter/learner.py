"""An adapter in training: how it answers, and its file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from recipes.adapter.backbone import Backbone, Cue
from recipes.adapter.batches import Group
from recipes.adapter.readout import new_readout, option_logits, yes_no_logits
from recipes.adapter.states import StateCache
from sayso.arrays import ints
from sayso.checkpoint.adapter import FORMAT
from sayso.checkpoint.chat import ChatTemplate
from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.decide.adapter.wording import PromptFormat, name_tokens, option_name, option_text
from sayso.decide.prompt import around_state
from sayso.storage import atomic_file

# With no training at all, a worked example makes the token after "Answer:" a better guess than the chat template's end.
_EXAMPLE = """Text: The shop was shut, so I kept my cash.
Question: Did they pay?
Answer: no
Question: Which category is this?
Answer: shopping
Question: Was it closed?
Answer: yes

"""


@dataclass(frozen=True)
class Design:
    """What is needed to run an adapter, besides its weights. It is the file's header."""

    model: str
    fingerprint: str  # of the model's weights
    prompt: PromptFormat
    yes_no_depth: int  # the blocks that a yes/no question runs. Other questions run them all


def prompt_format(checkpoint: Checkpoint) -> PromptFormat:
    chat = ChatTemplate(checkpoint, Tokenizer(checkpoint))
    start, reply_start = around_state(chat, [{"role": "system", "content": "Be brief."}])
    return PromptFormat(start + "Answer each question about its text.", reply_start, _EXAMPLE)


class Learner:
    def __init__(self, checkpoint: Checkpoint, design: Design, cache: Path, threads: int) -> None:
        if checkpoint.fingerprint != design.fingerprint:
            raise SystemExit(
                f"This adapter is for {design.model}, whose weights {checkpoint.name} does not have."
            )
        torch.set_num_threads(threads)
        self.design, self.tokenizer = design, Tokenizer(checkpoint)
        self.backbone = Backbone(checkpoint, StateCache(checkpoint, cache, threads))
        self._final_gain = torch.from_numpy(checkpoint.tensors["model.norm.weight"].read())
        self.weights: dict[str, Tensor] = {}

    def logits(self, groups: Sequence[Group]) -> list[Tensor]:
        """For each group, [texts, options]."""
        return [
            option_logits(self.weights, states, options, self._names(group), group.question.ordered)
            if group.options
            else yes_no_logits(self.weights, states)
            for group, (states, options) in zip(groups, self._hidden(groups), strict=True)
        ]

    def cues(self, group: Group) -> list[Cue]:
        """One for each of its texts, and then one for each of its options."""
        prompt, tokenizer, isolate = self.design.prompt, self.tokenizer, group.shared is None
        opening = tuple(tokenizer.encode_prompt(prompt.opening(tokenizer, group.shared)))
        cue = tuple(tokenizer.encode_rest(prompt.cue(tokenizer, group.name, group.question, isolate)))
        return [
            Cue(opening, tuple(tokenizer.encode_rest(prompt.state(tokenizer, text, isolate))), cue)
            for text in [*group.texts, *map(option_text, group.options)]
        ]

    def initialise(self, first_layer: int, rank: int, sample: Sequence[Group]) -> None:
        """A LoRA that changes nothing yet, from `first_layer` up, and a readout that suits `sample`."""
        self.weights = {}
        found = [(group, *self._hidden([group])[0]) for group in sample]
        yes_no = [(states, torch.tensor(group.gold)) for group, states, _ in found if not group.options]
        choices = [(states, options.mean(0), group) for group, states, options in found if group.options]
        self.weights = new_readout(
            *map(torch.cat, zip(*yes_no, strict=True)),
            offset=torch.cat([centre - states for states, centre, _ in choices]).mean(0),
            names=torch.cat(
                [((x - centre) @ self._names(group).T).flatten() for x, centre, group in choices]
            ),
        )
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

    def _hidden(self, groups: Sequence[Group]) -> list[tuple[Tensor, ...]]:
        """Each group's texts and its options, as a runtime would return them: the last layer is normed."""
        found: dict[int, tuple[Tensor, ...]] = {}
        for whole in (False, True):
            own = {i: self.cues(group) for i, group in enumerate(groups) if bool(group.options) == whole}
            if not own:
                continue
            depth = self.backbone.config.layers if whole else self.design.yes_no_depth
            hidden = self.backbone([cue for cues in own.values() for cue in cues], self.weights, depth)
            hidden = self.backbone.norm(hidden) * self._final_gain if whole else hidden
            for i, rows in zip(own, hidden.split(list(map(len, own.values()))), strict=True):
                found[i] = rows.split([len(groups[i].texts), len(groups[i].options)])
        return [found[i] for i in range(len(groups))]

    def _names(self, group: Group) -> Tensor:
        tokens = (ints(name_tokens(self.tokenizer, option_name(option))) for option in group.options)
        return torch.stack([torch.from_numpy(self.backbone.tables.output[own].mean(0)) for own in tokens])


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
