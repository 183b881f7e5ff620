"""An encoder checkpoint with two markers and a head, in PyTorch."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from sayso.arrays import Floats, Scores
from sayso.backends.torch.devices import choose_device
from sayso.backends.torch.encoder_runtime import encoder_class
from sayso.backends.torch.loading import quiet_transformers
from sayso.checkpoint.interface import Checkpoint
from sayso.decide.marker_layout import MarkerLayout
from sayso.errors import SaysoError
from sayso.learn.training.batches import TrainingBatch
from sayso.messages import describe_error

_HEAD = "marker_head."
_TOKENIZER = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
_DROPOUT = (
    *("hidden_dropout_prob", "attention_probs_dropout_prob"),
    *("attention_dropout", "embedding_dropout", "mlp_dropout"),  # ModernBERT's
)


@contextmanager
def open_network(
    checkpoint: Checkpoint, layout: MarkerLayout, seed: int, device: str | None, threads: int | None
) -> Iterator["Network"]:
    """PyTorch's threads and random state are global, so the caller gets its own back."""
    place, before = choose_device(device), torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            network = Network(checkpoint, layout, place)
        yield network
    finally:
        torch.set_num_threads(before)


class Network:
    """The word embeddings stay frozen: they are half of a small model, and a few rows could only spoil them."""

    def __init__(self, checkpoint: Checkpoint, layout: MarkerLayout, device: str) -> None:
        markers, tokenizer = layout.markers, layout.tokenizer
        self._checkpoint, self._markers, self.device = checkpoint, markers, device
        self._body = _read_body(checkpoint)
        self._words = self._body.get_input_embeddings().weight.requires_grad_(False)
        width = self._words.shape[1]
        self._head = torch.nn.ModuleDict(
            {"dense": torch.nn.Linear(width, width), "score": torch.nn.Linear(width, 1)}
        )
        self._probes = torch.nn.Linear(width, 2 * width, bias=False)
        torch.nn.init.zeros_(self._probes.weight)
        # The initial weights are large enough to reach the bend in the GELU, without which the head is linear.
        gain = [m for m in self._body.modules() if isinstance(m, torch.nn.LayerNorm)][-1].weight
        torch.nn.init.normal_(self._head["dense"].weight, std=1 / gain.norm().item())
        self.default_rate = min(2e-4 * (384 / width) ** 2, 2e-3)
        # New markers start as tokens that already stand for no word.
        mask = [
            token for token, text in tokenizer.control.items() if text == tokenizer.named.get("mask_token")
        ]
        like = [*tokenizer.after, 0][0], [*mask, *tokenizer.before, 0][0]
        if checkpoint.markers is not None:
            like = markers.question_token, markers.option_token
            stored = checkpoint.tensors
            self._head.load_state_dict(
                {n: torch.tensor(stored[_HEAD + n].read()) for n in self._head.state_dict()}
            )
        self._marks = torch.nn.Parameter(self._words[list(like)].clone().to(device))
        torch.nn.ModuleList([self._body, self._head, self._probes]).to(device)
        self.parameters: dict[str, Any] = {
            "marks": self._marks,
            "hints": self._probes.weight,
            **{_HEAD + name: p for name, p in self._head.named_parameters()},
            **{name: p for name, p in self._body.named_parameters() if p.requires_grad},
        }
        """The trainable ones, with the new ones first. Resume folders store these names."""
        self.new_parameters = 2 + len(list(self._head.parameters()))

    def loss(self, batch: TrainingBatch) -> Any:
        """The cross-entropy, summed over the batch's questions, and that of two auxiliary probes.

        A marker's score is a product of what its option says and what the state says. While a model sees
        neither there, no small step helps, and it stays at chance for hundreds of steps. So two linear probes,
        which are not saved, ask each marker which option it stands before and which option is right.
        """
        states, sizes = self._states(batch), [len(places) for places in batch.places]
        parts = (found.split(sizes) for found in (self._scores(states), self._probes(states)))
        total = 0.0
        for target, scores, probes in zip(batch.targets, *parts, strict=True):
            probabilities = torch.tensor(target.probabilities, dtype=torch.float32, device=self.device)
            keys = torch.stack([self._words[list(option[1:])].sum(0) for option in target.marked.options])
            keys = torch.nn.functional.normalize(keys, dim=1)
            keys = torch.nn.functional.normalize(keys - keys.mean(0), dim=1, eps=1e-3)  # [options, width]
            own, right = ((probe @ keys.T).log_softmax(1) for probe in probes.chunk(2, dim=1))
            total = total - probabilities @ scores.log_softmax(0) - own.diagonal().mean()
            total = total - (right @ probabilities).mean()
        return total

    def predict(self, batch: TrainingBatch) -> list[Scores]:
        """Each target's scores."""
        with torch.inference_mode():
            scores = self._scores(self._states(batch)).cpu().numpy().astype(np.float64)
        return np.split(scores, np.cumsum([len(places) for places in batch.places[:-1]], dtype=int))

    def _states(self, batch: TrainingBatch) -> Any:
        """[options, width]: the last layer at each target's option markers."""
        lengths = [len(each.tokens) for each in batch.passes]
        tokens = np.zeros((len(lengths), max(lengths)), np.int64)
        for row, each in zip(tokens, batch.passes, strict=True):
            row[: len(each.tokens)] = each.tokens
        ids = torch.from_numpy(tokens).to(self.device)
        marks = torch.stack([ids == self._markers.question_token, ids == self._markers.option_token], -1)
        words = self._words[ids.clamp(max=len(self._words) - 1)] * ~marks.any(-1, keepdim=True)
        inputs = {
            "inputs_embeds": words + marks.float() @ self._marks,
            "attention_mask": torch.from_numpy(np.arange(max(lengths)) < np.c_[lengths])
            .long()
            .to(self.device),
        }
        if self._markers.segments:
            inputs["token_type_ids"] = marks[..., 0].cumsum(1).clamp(max=1)
        half = self.device.startswith("cuda") and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast("cuda", torch.bfloat16) if half else nullcontext():
            hidden = self._body(**inputs).last_hidden_state
        rows, positions = torch.tensor([place for places in batch.places for place in places]).T
        return hidden[rows, positions].float()

    def _scores(self, states: Any) -> Any:
        return self._head["score"](torch.nn.functional.gelu(self._head["dense"](states)))[:, 0]

    def weights(self) -> dict[str, Floats]:
        """A copy of what has been learnt."""
        return {name: p.detach().cpu().numpy().copy() for name, p in self.parameters.items()}

    def restore(self, weights: dict[str, Floats]) -> None:
        with torch.no_grad():
            for name, parameter in self.parameters.items():
                parameter.copy_(torch.tensor(weights[name]))

    def save(self, folder: Path) -> None:
        """As a checkpoint that transformers reads too. The markers are rows that no text is tokenised to."""
        tensors = {name: t.cpu().numpy() for name, t in self._body.state_dict().items()} | self.weights()
        name = next(name for name, p in self._body.named_parameters() if p is self._words)
        rows = [self._markers.question_token, self._markers.option_token]
        words = np.pad(tensors[name], [(0, max(max(rows) + 1 - len(tensors[name]), 0)), (0, 0)])
        words[rows] = tensors.pop("marks")
        del tensors["hints"]
        (folder / "model.safetensors").write_bytes(
            safetensors.numpy.save(tensors | {name: words}, {"format": "pt"})
        )
        changed = {"vocab_size": len(words), "architectures": [type(self._body).__name__], "dtype": "float32"}
        config = {
            k: v for k, v in self._checkpoint.config.items() if k not in ("torch_dtype", "_name_or_path")
        }
        (folder / "config.json").write_text(json.dumps(config | changed, indent=2) + "\n")
        for file in _TOKENIZER:
            if (self._checkpoint.folder / file).is_file():
                shutil.copyfile(self._checkpoint.folder / file, folder / file)


def _read_body(checkpoint: Checkpoint) -> Any:
    _ = checkpoint.tensors  # names a damaged file
    if checkpoint.config.get("transformers_weights"):  # it can name a pickle
        raise SaysoError(
            f"The config.json of {checkpoint.name} names its own weights file.",
            "Remove transformers_weights from it.",
        )
    kind, attention, options = encoder_class(checkpoint)
    with quiet_transformers():
        try:
            # No dropout: on a CPU it slows each step by a third, and short runs gain nothing from it.
            config = kind.config_class.from_dict(checkpoint.config | dict.fromkeys(_DROPOUT, 0.0))
            config.output_attentions = config.output_hidden_states = config.use_cache = False
            config.return_dict = True
            body, report = kind.from_pretrained(
                checkpoint.folder,
                config=config,
                dtype=torch.float32,
                attn_implementation=attention,
                use_safetensors=True,
                local_files_only=True,
                output_loading_info=True,
                **options,
            )
        except Exception as error:  # a config can be wrong in any way, and so can transformers' answer
            raise SaysoError(
                f"transformers cannot read {checkpoint.name} ({describe_error(error)}).",
                "Choose another model.",
            ) from error
    if missing := sorted(report["missing_keys"]):
        raise SaysoError(f"{checkpoint.name} lacks the tensor {missing[0]}.", "Restore or download it again.")
    return body
