"""Decides with an exported encoder, whose largest bucket may be smaller than its source's context."""

import copy
from dataclasses import replace
from typing import Any, cast

from sayso.backends.bundle import BundleRuntime
from sayso.decide.answers import Decision
from sayso.decide.decider import DecideSettings
from sayso.decide.encoder import EncoderDecider
from sayso.decide.fit import Fit
from sayso.errors import ContextError
from sayso.runtime.driver import Job
from sayso.runtime.engine import Engine
from sayso.schema import Schema


class BundledDecider(EncoderDecider):
    """The largest bucket is its context: questions are split to fit in it, and a state is cut to it on request."""

    def __init__(self, engine: Engine, fit: Fit | None = None) -> None:
        super().__init__(engine, fit)
        narrow = copy.copy(cast(BundleRuntime, engine.runtime))
        narrow.info = replace(narrow.info, context=narrow.buckets[-1])
        self._bundle, self._narrow = narrow.bundle, EncoderDecider(replace(engine, runtime=narrow), fit)

    def job(self, state: Any, schema: Schema, settings: DecideSettings) -> Job[Decision]:
        manifest = self._bundle.manifest
        try:
            return (yield from self._narrow.job(state, schema, settings))
        except ContextError as error:
            if max(manifest.buckets) >= manifest.longest:
                raise
            refusal = error
        try:  # as its source would lay it out, to learn which bucket it needs
            return (yield from super().job(state, schema, settings))
        except ContextError:
            command = manifest.command(self._bundle.name, length=manifest.longest)
            raise ContextError(f"{refusal} For the most room that this model has, run: {command}") from None
