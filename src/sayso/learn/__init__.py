"""Measures a model on labelled examples, estimates the heads and thresholds of a fit, and trains encoders."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sayso.learn.training.train import train_encoder

__all__ = ["train_encoder"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sayso.learn.training.train import train_encoder  # SciPy takes a while to import

    return train_encoder
