"""The training loop: AdamW, checks on held-out rows, early stopping and resuming."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch

from sayso.arrays import Floats
from sayso.decide.marker_layout import MarkerLayout
from sayso.errors import SaysoError
from sayso.learn.training.batches import Lesson, by_length, epoch, make_batch
from sayso.learn.training.checks import Check, check_scores
from sayso.learn.training.network import Network
from sayso.learn.training.resume import Resume
from sayso.learn.training.settings import TrainSettings, Update, Watcher

_WARM_UP, _DECAY = 0.05, 0.7  # shares of the run
_NEW_RATE = 3  # how much faster the markers and the head learn
_ENOUGH_STEPS = 600  # by default, a small set of rows is gone through until it has had so many
_PATIENCE, _LEAST_STEPS = 4, 300  # checks in a row that find no gain; at first there is none to find
_SAVE_SECONDS = 60.0
_MOMENTS = ("exp_avg", "exp_avg_sq")


@dataclass
class Position:
    """How far a run has come."""

    steps: int = 0
    rows: int = 0
    tokens: int = 0
    seconds: float = 0.0
    share: float = 0.0
    checked: int = 0  # the rows that had been seen at the last check
    stale: int = 0  # checks since the best
    best_loss: float | None = None
    best_step: int = 0

    @property
    def stopped_early(self) -> bool:
        return self.stale >= _PATIENCE and self.steps >= _LEAST_STEPS and self.share < 1


class Descent:
    def __init__(
        self, network: Network, layout: MarkerLayout, settings: TrainSettings, resume: Resume
    ) -> None:
        self._network, self._layout, self._settings, self._resume = network, layout, settings, resume
        parameters = list(network.parameters.values())
        groups = [{"params": parameters[: network.new]}, {"params": parameters[network.new :]}]
        self._optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
        self._best: dict[str, Floats] = {}
        self._at = Position()

    def run(
        self, lessons: Sequence[Lesson], held_out: Sequence[Lesson], watch: Watcher
    ) -> tuple[Position, Check]:
        """Leaves the network with the weights that did best on `held_out`."""
        settings = self._settings
        steps = len(epoch(lessons, settings.batch_tokens, settings.seed, 0))
        epochs = settings.epochs or min(max(4, math.ceil(_ENOUGH_STEPS / steps)), 40)
        rate = settings.learning_rate or self._network.usual_rate
        labels = sum(t.odds is not None for lesson in lessons for t in lesson.targets) / steps
        between = min(max(len(lessons), 25 * len(lessons) // steps), 6 * len(held_out))  # rows
        if self._load():
            watch(Update("Training", self._at.share, f"Resuming at step {self._at.steps:,}."))
        at, saved, clock = self._at, self._at.seconds, time.monotonic() - self._at.seconds
        for group in self._groups(lessons, epochs):
            if at.share >= 1 or at.stopped_early:
                break
            at.rows += len(group)
            by_time = at.seconds / (60 * settings.minutes) if settings.minutes else 0.0
            middle = min(max((at.rows - len(group) / 2) / (epochs * len(lessons)), by_time), 1)
            self._step(group, rate * min(middle / _WARM_UP, 1, (1 - middle) / _DECAY), labels)
            at.seconds = time.monotonic() - clock
            at.share = min(max(at.rows / (epochs * len(lessons)), by_time), 1)
            note = None
            if at.rows - at.checked >= between or at.share >= 1:
                check = self._keep_if_best(held_out)
                note = (
                    f"Epoch {at.rows / len(lessons):.1f}: {check.accuracy:.1%} right on held-out rows, "
                    f"log loss {check.loss:.3f}{', the best yet' * (not at.stale)}."
                )
            if note or at.seconds - saved >= _SAVE_SECONDS:
                self._save()
                saved = at.seconds
            watch(Update("Training", at.share, note))
        self._network.restore(self._best)
        return at, self._check(held_out)

    def _groups(self, lessons: Sequence[Lesson], epochs: int) -> Iterator[list[Lesson]]:
        first, done = divmod(self._at.rows, len(lessons))
        for number in range(first, epochs):
            for group in epoch(lessons, self._settings.batch_tokens, self._settings.seed, number):
                if (done := done - len(group)) < 0:
                    yield group

    def _step(self, group: Sequence[Lesson], rate: float, labels: float) -> None:
        """`labels` is a batch's usual number, so that a label weighs the same in a batch of long rows."""
        batch = make_batch(self._layout, group)
        try:
            (self._network.loss(batch) / labels).backward()
        except torch.OutOfMemoryError:
            raise SaysoError(
                "The GPU ran out of memory.", "Lower --batch-tokens, and add --restart."
            ) from None
        if not torch.nn.utils.clip_grad_norm_(self._network.parameters.values(), 1.0).isfinite():
            raise SaysoError("Training diverged.", "Lower --learning-rate, and add --restart.")
        new, old = self._optimizer.param_groups
        new["lr"], old["lr"] = _NEW_RATE * rate, rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._at.steps += 1
        self._at.tokens += sum(len(each.tokens) for each in batch.passes)

    def _check(self, held_out: Sequence[Lesson]) -> Check:
        batches = [
            make_batch(self._layout, group) for group in by_length(held_out, self._settings.batch_tokens)
        ]
        scores = [found for batch in batches for found in self._network.read(batch)]
        if not all(np.isfinite(found).all() for found in scores):
            raise SaysoError("Training diverged.", "Lower --learning-rate, and add --restart.")
        return check_scores([target for batch in batches for target in batch.targets], scores)

    def _keep_if_best(self, held_out: Sequence[Lesson]) -> Check:
        at, check = self._at, self._check(held_out)
        at.checked, at.stale = at.rows, at.stale + 1
        if at.best_loss is None or check.loss < at.best_loss:
            self._best, at.best_loss, at.best_step, at.stale = (
                self._network.weights(),
                check.loss,
                at.steps,
                0,
            )
        return check

    def _save(self) -> None:
        tensors = {f"now.{name}": weights for name, weights in self._network.weights().items()}
        tensors |= {f"best.{name}": weights for name, weights in self._best.items()}
        for name, parameter in self._network.parameters.items():
            if state := self._optimizer.state.get(parameter):
                tensors |= {f"{moment}.{name}": state[moment].cpu().numpy() for moment in _MOMENTS}
        self._resume.save("descent", tensors, asdict(self._at))

    def _load(self) -> bool:
        if (stored := self._resume.load("descent")) is None:
            return False
        tensors, numbers = stored
        self._at, names = Position(**numbers), self._network.parameters
        self._network.restore({name: tensors[f"now.{name}"] for name in names})
        self._best = {name: tensors[f"best.{name}"] for name in names if f"best.{name}" in tensors}
        state = {
            index: {"step": torch.tensor(float(self._at.steps))}
            | {moment: torch.tensor(tensors[f"{moment}.{name}"]) for moment in _MOMENTS}
            for index, name in enumerate(names)
            if f"exp_avg.{name}" in tensors
        }
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state})
        return True
