"""The training loop: AdamW, validation, early stopping and resuming."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch

from sayso.arrays import Floats
from sayso.decide.marker_layout import MarkerLayout
from sayso.errors import SaysoError
from sayso.learn.training.batches import EncodedRow, by_length, epoch, make_batch
from sayso.learn.training.folders import RESTART, TrainingResume
from sayso.learn.training.network import Network
from sayso.learn.training.settings import TrainSettings, Update, Watcher, setting_name
from sayso.learn.training.validation import Validation, validate_scores
from sayso.messages import joined

_WARM_UP, _DECAY = 0.05, 0.7  # shares of the run
_NEW_RATE = 3  # how much faster the markers and the head learn
_ENOUGH_STEPS = 600  # by default, a small set of rows is gone through until it has had so many
_PATIENCE, _MIN_STEPS = 4, 300  # validations in a row that find no gain; at first there is none to find
_SAVE_SECONDS = 60.0
_PART = "descent"  # its file in the resume folder
_MOMENTS = ("exp_avg", "exp_avg_sq")


@dataclass
class TrainingState:
    """How far a run has come. Resume folders store these names."""

    steps: int = 0
    rows: int = 0
    tokens: int = 0
    seconds: float = 0.0
    share: float = 0.0
    checked: int = 0  # the rows that had been seen at the last validation
    stale: int = 0  # validations since the best
    best_loss: float | None = None
    best_step: int = 0

    @property
    def stopped_early(self) -> bool:
        return self.stale >= _PATIENCE and self.steps >= _MIN_STEPS and self.share < 1


class TrainingLoop:
    def __init__(
        self, network: Network, layout: MarkerLayout, settings: TrainSettings, resume: TrainingResume
    ) -> None:
        self._network, self._layout, self._settings, self._resume = network, layout, settings, resume
        parameters = list(network.parameters.values())
        groups = [
            {"params": parameters[: network.new_parameters]},
            {"params": parameters[network.new_parameters :]},
        ]
        self._optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
        self._best: dict[str, Floats] = {}
        self._state = TrainingState()

    def run(
        self, rows: Sequence[EncodedRow], validation_rows: Sequence[EncodedRow], watch: Watcher
    ) -> tuple[TrainingState, Validation]:
        """Leaves the network with the weights that did best on `validation_rows`."""
        settings = self._settings
        steps = len(epoch(rows, settings.batch_tokens, settings.seed, 0))
        epochs = settings.epochs or min(max(4, math.ceil(_ENOUGH_STEPS / steps)), 40)
        rate = settings.learning_rate or self._network.default_rate
        labels = sum(t.probabilities is not None for row in rows for t in row.targets) / steps
        interval = min(max(len(rows), 25 * len(rows) // steps), 6 * len(validation_rows))  # rows
        if self._load():
            resuming = f"Resuming at step {self._state.steps:,}."
            watch(Update("Training", self._state.share, resuming, self._state.rows))
        state, saved, clock = self._state, self._state.seconds, time.monotonic() - self._state.seconds
        for group in self._remaining_batches(rows, epochs):
            if state.share >= 1 or state.stopped_early:
                break
            state.rows += len(group)
            by_time = state.seconds / (60 * settings.minutes) if settings.minutes else 0.0
            middle = min(max((state.rows - len(group) / 2) / (epochs * len(rows)), by_time), 1)
            self._step(group, rate * min(middle / _WARM_UP, 1, (1 - middle) / _DECAY), labels)
            state.seconds = time.monotonic() - clock
            state.share = min(max(state.rows / (epochs * len(rows)), by_time), 1)
            note = None
            if state.rows - state.checked >= interval or state.share >= 1:
                validation = self._keep_if_best(validation_rows)
                note = (
                    f"Epoch {state.rows / len(rows):.1f}: {validation.accuracy:.1%} right on held-out rows, "
                    f"log loss {validation.loss:.3f}{'' if state.stale else ', the best yet'}."
                )
            if note or state.seconds - saved >= _SAVE_SECONDS:
                self._save()
                saved = state.seconds
            watch(Update("Training", state.share, note, state.rows))
        self._network.restore(self._best)
        return state, self._validate(validation_rows)

    def _remaining_batches(self, rows: Sequence[EncodedRow], epochs: int) -> Iterator[list[EncodedRow]]:
        first, done = divmod(self._state.rows, len(rows))
        for number in range(first, epochs):
            for group in epoch(rows, self._settings.batch_tokens, self._settings.seed, number):
                if (done := done - len(group)) < 0:
                    yield group

    def _step(self, group: Sequence[EncodedRow], rate: float, labels: float) -> None:
        """`labels` is a batch's usual number, so that a label weighs the same in a batch of long rows."""
        batch = make_batch(self._layout, group)
        try:
            (self._network.loss(batch) / labels).backward()
        except torch.OutOfMemoryError:
            raise _lower("batch_tokens", "The GPU ran out of memory.") from None
        if not torch.nn.utils.clip_grad_norm_(self._network.parameters.values(), 1.0).isfinite():
            raise _lower("learning_rate", "Training diverged.")
        new, old = self._optimizer.param_groups
        new["lr"], old["lr"] = _NEW_RATE * rate, rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._state.steps += 1
        self._state.tokens += sum(len(each.tokens) for each in batch.passes)

    def _validate(self, validation_rows: Sequence[EncodedRow]) -> Validation:
        batches = [
            make_batch(self._layout, group)
            for group in by_length(validation_rows, self._settings.batch_tokens)
        ]
        scores = [found for batch in batches for found in self._network.predict(batch)]
        if not all(np.isfinite(found).all() for found in scores):
            raise _lower("learning_rate", "Training diverged.")
        return validate_scores([target for batch in batches for target in batch.targets], scores)

    def _keep_if_best(self, validation_rows: Sequence[EncodedRow]) -> Validation:
        state, validation = self._state, self._validate(validation_rows)
        state.checked, state.stale = state.rows, state.stale + 1
        if state.best_loss is None or validation.loss < state.best_loss:
            self._best = self._network.weights()
            state.best_loss, state.best_step, state.stale = validation.loss, state.steps, 0
        return validation

    def _save(self) -> None:
        tensors = {f"now.{name}": weights for name, weights in self._network.weights().items()}
        tensors |= {f"best.{name}": weights for name, weights in self._best.items()}
        for name, parameter in self._network.parameters.items():
            if moments := self._optimizer.state.get(parameter):
                tensors |= {f"{moment}.{name}": moments[moment].cpu().numpy() for moment in _MOMENTS}
        self._resume.save(_PART, tensors, asdict(self._state))

    def _load(self) -> bool:
        if (stored := self._resume.load(_PART)) is None:
            return False
        tensors, numbers = stored
        self._state, names = TrainingState(**numbers), self._network.parameters
        self._network.restore({name: tensors[f"now.{name}"] for name in names})
        self._best = {name: tensors[f"best.{name}"] for name in names if f"best.{name}" in tensors}
        moments = {
            index: {"step": torch.tensor(float(self._state.steps))}
            | {moment: torch.tensor(tensors[f"{moment}.{name}"]) for moment in _MOMENTS}
            for index, name in enumerate(names)
            if f"exp_avg.{name}" in tensors
        }
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        return True


def _lower(setting: str, cause: str) -> SaysoError:
    return SaysoError(cause, joined("Lower ", setting_name(setting), ", and add ", RESTART, "."))
