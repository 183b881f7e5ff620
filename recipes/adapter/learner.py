"""An adapter in training: how it answers, and its file."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from recipes.adapter.backbone import Backbone, Cue
from recipes.adapter.batches import Group
from recipes.adapter.readout import new_readout, option_logits, verified_logits, yes_no_logits
from recipes.adapter.states import StateCache
from sayso.arrays import ints
from sayso.checkpoint.adapter import FORMAT
from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.decide.adapter.wording import PromptFormat, name_tokens, option_name, option_text, verifying_cue
from sayso.runtime.tree import TreeBuilder
from sayso.storage import atomic_file

# These adjust the saved weights for real texts, which are less clear than written ones.
_TEMPERATURE = 1.5  # of verified options' logits
_YES_SHIFT = -0.25
_KEPT_SHARE = 0.3  # of the weights from before a stage of hard rows, which alone fits them too closely


@dataclass(frozen=True)
class Design:
    """What is needed to run an adapter, besides its weights. It is the file's header."""

    model: str
    fingerprint: str  # of the model's weights
    prompt: PromptFormat
    yes_no_depth: int  # the blocks that a yes/no question runs. Other questions run them all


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

    def logits(self, groups: Sequence[Group]) -> list[tuple[Tensor, Tensor | None]]:
        """For each group, [texts, options]. Then, if it has verified options, the final logits of those."""
        found = []
        for group, (states, options, cues) in zip(groups, self._hidden(groups), strict=True):
            if not group.options:
                found.append((yes_no_logits(self.weights, states), None))
                continue
            ordered, verified = group.question.ordered, None
            matched = option_logits(self.weights, states, options, self._names(group), ordered)
            if group.verified:
                own = matched.gather(1, torch.tensor(group.verified))
                verified = verified_logits(self.weights, own, cues.unflatten(0, own.shape), ordered)
            found.append((matched, verified))
        return found

    def cues(self, group: Group) -> list[Cue]:
        """One for each of its texts, and then one for each of its options."""
        cue = self.design.prompt.cue(self.tokenizer, group.name, group.question, group.shared is None)
        return [self._cue(group, text, [cue]) for text in [*group.texts, *map(option_text, group.options)]]

    def verifying_cues(self, group: Group) -> list[Cue]:
        """One tree for each of its texts."""
        if not group.verified:
            return []
        cues = [
            verifying_cue(self.tokenizer, group.name, group.question, option_name(o), o)
            for o in group.options
        ]
        return [
            self._cue(group, text, [cues[i] for i in own])
            for text, own in zip(group.texts, group.verified, strict=True)
        ]

    def initialise(self, first_layer: int, rank: int, sample: Sequence[Group]) -> None:
        """A LoRA that changes nothing yet, from `first_layer` up, and a readout that suits `sample`."""
        self.weights = {}
        found = [(group, *self._hidden([group])[0]) for group in sample]
        yes_no = [(states, torch.tensor(group.gold)) for group, states, *_ in found if not group.options]
        choices = [(states, options.mean(0), group) for group, states, options, _ in found if group.options]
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

    def averaged(self, earlier: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """New tensors, between the weights and `earlier`, if it has any (Wortsman et al., 2022)."""
        return {n: earlier.get(n, w).lerp(w, 1 - _KEPT_SHARE).detach() for n, w in self.weights.items()}

    def save(self, path: Path, earlier: Mapping[str, Tensor]) -> None:
        """The averaged weights: the LoRA in fp16, and the readout in fp32."""
        mixed = self.averaged(earlier)
        mixed["readout.log_mix"] -= math.log(_TEMPERATURE)
        mixed["readout.yes_bias"] += _YES_SHIFT
        tensors = {name: w.half() if name.startswith("layers.") else w for name, w in mixed.items()}
        write_tensors(path, tensors, {"format": FORMAT, **asdict(self.design)})

    def _cue(self, group: Group, text: str, paths: Sequence[str]) -> Cue:
        prompt, tokenizer, builder = self.design.prompt, self.tokenizer, TreeBuilder()
        opening = tokenizer.encode_prompt(prompt.opening(tokenizer, group.shared))
        state = tokenizer.encode_rest(prompt.state(tokenizer, text, group.shared is None))
        reads = [builder.add(tokenizer.encode_rest(path)) for path in paths]
        return Cue(tuple(opening), tuple(state), builder.build(), reads)

    def _hidden(self, groups: Sequence[Group]) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Each group's texts, options and verifying cues, as a runtime returns them: the last layer is normed."""
        early = [self.verifying_cues(group) if group.options else self.cues(group) for group in groups]
        late = [self.cues(group) if group.options else [] for group in groups]
        passes = self._run(early, self.design.yes_no_depth), self._run(late, self.backbone.config.layers)
        found = []
        for group, shallow, deep in zip(groups, *passes, strict=True):
            if group.options:
                normed = self.backbone.norm(deep) * self._final_gain
                found.append((*normed.split([len(group.texts), len(group.options)]), shallow))
            else:
                found.append((shallow, deep, deep))
        return found

    def _run(self, groups: list[list[Cue]], depth: int) -> Sequence[Tensor]:
        cues = [cue for own in groups for cue in own]
        hidden = self.backbone(cues, self.weights, depth) if cues else torch.empty(0, len(self._final_gain))
        return hidden.split([sum(len(cue.reads) for cue in own) for own in groups])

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
