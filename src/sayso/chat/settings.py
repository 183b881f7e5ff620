"""The keywords of `Model.chat`, checked once."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

from sayso.chat.tools import Offer
from sayso.errors import SaysoError
from sayso.generate.json_schema import schema_text
from sayso.generate.settings import GenerateSettings, SamplingKeywords
from sayso.messages import show
from sayso.schema.jsonschema.keywords import Node

Mode = Literal["auto", "extract", "generate"]


class ChatKeywords(SamplingKeywords, total=False):
    tools: Sequence[Any] | None
    """Python functions, pydantic classes or OpenAI's dicts."""
    tool_choice: Any
    """One of "auto", "none" and "required", a tool's name, or any of OpenAI's forms."""
    parallel_tool_calls: bool | None
    """False allows one call in a reply, in place of 16."""
    mode: Mode | None
    """How typed output and a forced tool's arguments are found: "auto", "extract" or "generate"."""


@dataclass(frozen=True)
class ChatSettings:
    writing: GenerateSettings
    offer: Offer = field(default_factory=Offer)
    mode: Mode = "auto"
    stop: tuple[str, ...] = ()
    """Beside a JSON Schema, where `writing` may hold none."""
    replies: int = 1

    @classmethod
    def of(cls, keywords: ChatKeywords, replies: int = 1) -> Self:
        rest: Any = dict(keywords)
        if unknown := rest.keys() - ChatKeywords.__annotations__.keys():
            known = ", ".join(ChatKeywords.__annotations__)
            raise SaysoError(f"There is no setting {min(unknown)!r}.", f"Choose from {known}.")
        mode: Mode = rest.pop("mode", None) or "auto"
        parallel = rest.pop("parallel_tool_calls", None) is not False
        offer = Offer.of(rest.pop("tools", None), rest.pop("tool_choice", None), parallel)
        stop = rest.pop("stop", None) if rest.get("json_schema") is not None else None
        return cls(
            GenerateSettings.of(rest), offer, mode, GenerateSettings(stop=stop or ()).stop_strings, replies
        )

    def __post_init__(self) -> None:
        if self.mode not in ("auto", "extract", "generate"):
            raise SaysoError(
                f"There is no mode {show(self.mode)}.", "Choose 'auto', 'extract' or 'generate'."
            )
        if self.mode == "extract" and self.writing.json_schema is None and not self.offer.tools:
            raise SaysoError(
                "The mode 'extract' needs a JSON Schema or a tool.", "Give one, or leave it out."
            )
        if self.mode == "extract" and self.about_tokens:
            raise SaysoError(
                f"Extracting cannot honour {self.about_tokens[0]}.", "Leave out that, or the mode."
            )

    @cached_property
    def schema(self) -> Node | None:
        source = self.writing.json_schema
        return None if source is None else json.loads(schema_text(source))

    @property
    def about_tokens(self) -> list[str]:
        """The settings that were given, and that only writing token by token can honour."""
        names = [
            n for n in ("logit_bias", "frequency_penalty", "presence_penalty") if getattr(self.writing, n)
        ]
        return names if self.writing.logprobs is None else [*names, "logprobs"]

    @property
    def draws(self) -> list[GenerateSettings]:
        """The settings of each different reply. Without sampling, all would be the same."""
        seed, count = self.writing.seed, self.replies if self.writing.temperature else 1
        return [replace(self.writing, seed=None if seed is None else seed + n) for n in range(count)]
