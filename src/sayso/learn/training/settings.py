"""How to train, and what training says while it runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from sayso.errors import SaysoError
from sayso.messages import joined, show, with_setting

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class TrainSettings:
    """All that changes the weights, beside the rows and the checkpoint."""

    epochs: int | None = None
    minutes: float | None = None
    learning_rate: float | None = None
    batch_tokens: int = 768
    seed: int = 0
    truncate: bool = False
    max_error: float | None = None

    def __post_init__(self) -> None:
        for name, least, most in (("epochs", 1, 1000), ("batch_tokens", 1, 1 << 20), ("seed", 0, 2**32 - 1)):
            value = getattr(self, name)
            if not (type(value) is int and least <= value <= most) and (name, value) != ("epochs", None):
                raise setting_error(name, f"a whole number from {least} to {most:,}", value)
        for name, limit in (("minutes", math.inf), ("learning_rate", 1)):
            value = getattr(self, name)
            if value is not None and not (type(value) in (int, float) and 0 < value < limit):
                below = f" and below {limit}" if limit < math.inf else ""
                raise setting_error(name, f"a number above 0{below}", value)


def setting_name(keyword: str) -> str:
    return with_setting("{}", keyword, "--" + keyword.replace("_", "-"))


def setting_error(keyword: str, allowed: str, value: object) -> SaysoError:
    return SaysoError(joined(setting_name(keyword), f" must be {allowed}, not {show(value)}."))


@dataclass(frozen=True)
class Update:
    stage: str
    """"Asking the teacher", "Training" or "Calibrating"."""
    share: float
    """How much of the stage is done."""
    note: str | None = None
    """A line that is worth keeping in a log."""
    rows: int = 0
    """How many rows the stage has been through."""


Watcher = Callable[[Update], None]
