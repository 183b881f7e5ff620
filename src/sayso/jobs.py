"""Builds a loaded model's jobs. The library, the command line and the server all get them here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sayso.decide import windows
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.fit import Fit
from sayso.runtime.driver import Job
from sayso.runtime.engine import Engine

if TYPE_CHECKING:  # each is imported by its first job, so that deciding starts sooner
    from sayso.chat.replier import Emit, Replier
    from sayso.chat.results import ChatReply
    from sayso.chat.settings import ChatSettings
    from sayso.checkpoint.chat import Message
    from sayso.compare.events import Comparison, Event
    from sayso.decide.answers import Decision
    from sayso.extract.extractor import Extractor
    from sayso.extract.form import Form
    from sayso.extract.results import Extraction
    from sayso.generate.generator import TextGenerator
    from sayso.generate.prompts import Prompt
    from sayso.generate.results import Generation
    from sayso.generate.settings import GenerateSettings
    from sayso.schema import Schema
    from sayso.sql.asking import Drafts, QuerySettings
    from sayso.sql.constraint import Rejection
    from sayso.sql.interface import CatalogSource


class Jobs:
    """An engine and a fit, or none. Any number of these can share the engine.

    A job does nothing until a driver runs it: `engine.finish`, `run_packed`, a `Stream` or the server's scheduler.
    """

    def __init__(self, engine: Engine, fit: Fit | None = None) -> None:
        self.engine, self.fit = engine, fit
        self.decider = Decider(engine, fit)

    @cached_property
    def extractor(self) -> Extractor:
        from sayso.extract.extractor import Extractor

        return Extractor(self.decider)

    @cached_property
    def generator(self) -> TextGenerator:
        from sayso.generate.generator import TextGenerator

        return TextGenerator(self.engine)

    @cached_property
    def replier(self) -> Replier:
        from sayso.chat.replier import Replier

        return Replier(self.decider, self.generator, self.extract)

    def decide(self, state: Any, schema: Schema, settings: DecideSettings) -> Job[Decision]:
        return windows.decide(self.decider, state, schema, settings)

    def extract(
        self, state: Any, form: Form, settings: DecideSettings, max_tokens: int, examples: Any = ()
    ) -> Job[Extraction]:
        from sayso.extract.windows import extract

        return extract(self.extractor, state, form, settings, max_tokens, examples)

    def generate(
        self, prompt: Prompt, settings: GenerateSettings, emit: Callable[[str], None] = lambda _: None
    ) -> Job[Generation]:
        return self.generator.job(prompt, settings, emit)

    def chat(
        self, messages: str | Sequence[Message], settings: ChatSettings, emit: Emit = lambda *_: None
    ) -> Job[list[ChatReply]]:
        return self.replier.job(messages, settings, emit)

    def write_sql(
        self,
        question: str,
        database: CatalogSource,
        settings: QuerySettings,
        on_reject: Callable[[Rejection], None] = lambda _: None,
    ) -> Job[Drafts]:
        """This call reads the database, and may block. The job runs nothing on it."""
        from sayso.sql.asking import query_job

        self.generator.check()
        return query_job(self.generator, question, database, settings, on_reject=on_reject)

    def compare(
        self, state: Any, schema: Schema, max_tokens: int | None, emit: Callable[[Event], None]
    ) -> Job[Comparison]:
        from sayso.compare.race import race

        self.generator.check()
        return race(self.generator, self.decider, state, schema, max_tokens, emit)
