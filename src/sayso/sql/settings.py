"""Checks the values of the settings for checking, writing and running a query."""

from typing import get_args

from sayso.errors import SaysoError
from sayso.messages import joined, show, with_setting


def check_choice(name: str, value: object, choices: object) -> None:
    if value not in get_args(choices):
        raise SaysoError(f"There is no {name} {show(value)}.", f"Use one of: {', '.join(get_args(choices))}.")


def check_limit(name: str, value: object, kind: type[float], low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, (int, kind)) or not low <= value <= high:
        noun = "a whole number" if kind is int else "a number"
        setting = with_setting("{}", name, f"--{name.replace('_', '-')}", "A limit")
        cause = joined(setting, f" must be {noun} from {low} to {high:,}, not {show(value)}.")
        raise SaysoError(cause, "Give one in that range.")
