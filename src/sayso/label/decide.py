"""From a batch of states to their cells, in this process or in a Ray worker."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from sayso.decide.adapter.loading import is_shipped
from sayso.decide.adapter.prompt import CuePrompt
from sayso.decide.answers import Decision
from sayso.decide.decider import Decider
from sayso.decide.windows import decide
from sayso.errors import SaysoError, SchemaError
from sayso.extract.extractor import Extractor
from sayso.extract.form import Form, stored
from sayso.extract.results import Extraction
from sayso.extract.windows import extract
from sayso.label.journal import Stamp
from sayso.label.plan import Cells, LabelPlan
from sayso.runtime.driver import PASS_TOKENS, Job, Task
from sayso.runtime.packing import run_packed


class BatchDecider:
    """A plan, and the model that answers it.

    With `before_adapters`, it finishes a run from before there were any, under the defaults of that time: the
    bare model, in the shared layout.
    """

    def __init__(self, decider: Decider, plan: LabelPlan, before_adapters: bool = False) -> None:
        self._engine, self._plan = decider.engine, plan
        self._job: Callable[[Any], Job[Any]]
        schema, settings = plan.schema, plan.settings
        adapter = decider.engine.adapter
        refitted = decider.fit is not None and isinstance(decider.fit.prompt, CuePrompt)  # since that time
        if before_adapters := before_adapters and not refitted and (adapter is None or is_shipped(adapter)):
            decider = Decider(decider.engine, decider.fit, decider.reader.before_adapters)
            settings = replace(settings, isolate=bool(settings.isolate))
        isolate = decider.reader.traits.layout(settings.isolate)
        stamped = asdict(settings) | {"isolate": isolate, "temperature": float(settings.temperature)}
        if isinstance(schema, Form):
            extractor = Extractor(decider)
            self._job = partial(
                extract, extractor, form=schema, settings=settings, max_tokens=plan.max_tokens
            )
            warm_up, prompt = extractor.warm(schema, settings), extractor.prompt_tokens(schema, settings)
            stamped["max_tokens"] = int(plan.max_tokens)
            stamped |= {"items": plan.items.name} if plan.items else {}
        else:
            self._job = partial(decide, decider, schema=schema, settings=settings)
            warm_up, prompt = self._job("a"), decider.prompt_tokens(schema, settings)
        # A fault of the schema stops the run here, where it cannot pass for one row's. This also caches
        # the prompt, so a batch is packed the same way whether or not it is a process's first.
        decider.engine.finish(warm_up)
        # The adapter has its own part of the stamp.
        model = decider.identity.removesuffix(f"+{adapter.name}" if adapter else "")
        # Resume files hold these digests, so what goes into each is part of their format.
        self.stamp: Stamp = {
            "model": _digest([model, decider.engine.checkpoint.config]),
            "precision": decider.engine.runtime.info.precision,
            "runtime": decider.engine.runtime.info.name,
            "schema": _digest(stored(schema)),
            "settings": _digest(stamped),
            "prompt": _digest(prompt),
        }
        if not before_adapters:
            self.stamp["adapter"] = adapter.name if adapter else "none"

    def __call__(self, states: Iterable[Any]) -> list[Cells]:
        """The same states, in the same order, are packed into the same forward passes."""
        return list(map(self._cells, run_packed(self._engine.driver(), map(self._job, states), PASS_TOKENS)))

    def _cells(self, task: Task[Decision | Extraction]) -> Cells:
        try:
            result = task.result()
            return self._plan.cells(result.answers, result.tokens_cut, result.unfamiliar)
        except SchemaError:
            raise
        except SaysoError as error:
            return self._plan.failure(error.message(self._plan.audience))


def _digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:32]
