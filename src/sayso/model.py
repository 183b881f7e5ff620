"""`load` and `Model`: the library's front door. Each method is a thin call downward."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from sayso.backends.loader import open_engine
from sayso.checkpoint.source import chosen_model, find_checkpoint
from sayso.decide.adapter.loading import AdapterChoice, is_shipped, with_adapter
from sayso.decide.answers import Decision, Decisions
from sayso.decide.decider import DecideSettings, Scoring
from sayso.decide.fit import Fit
from sayso.decide.fit_folder import save_fit
from sayso.decide.frames import each_state
from sayso.decide.loading import open_model
from sayso.errors import SaysoError
from sayso.extract import MAX_TOKENS
from sayso.jobs import Jobs
from sayso.runtime import Runtime
from sayso.runtime.driver import Job
from sayso.runtime.packing import results_in_order, run_packed
from sayso.runtime.stream import Stream
from sayso.schema import Schema, SchemaLike

if TYPE_CHECKING:  # each method imports what it needs, so that deciding starts sooner
    from sayso.chat.results import ChatReply
    from sayso.chat.settings import ChatKeywords
    from sayso.checkpoint.adapter import Adapter
    from sayso.checkpoint.chat import Message
    from sayso.compare.events import Comparison, Event
    from sayso.extract.form import Form
    from sayso.extract.results import Extraction
    from sayso.generate.constraint import Constraint
    from sayso.generate.prompts import Prompt
    from sayso.generate.results import Generation
    from sayso.generate.settings import GenerateKeywords, GenerateSettings
    from sayso.generate.vocabulary import Vocabulary
    from sayso.learn.evaluation import Evaluation
    from sayso.learn.examples import Examples
    from sayso.learn.promise import MinRecall
    from sayso.learn.summary import FitSummary
    from sayso.sql.asking import Drafts, QueryAnswer, QueryKeywords, WrittenQuery
    from sayso.tables import ReadOptions

# The runtime, precision, device and threads.
_EngineSettings = tuple[str | Runtime, str, str | None, int | None]


def load(
    name_or_folder: str | os.PathLike[str] | None = None,
    runtime: str | Runtime = "auto",
    precision: str = "auto",
    device: str | None = None,
    threads: int | None = None,
    *,
    revision: str | None = None,
    adapter: AdapterChoice = "auto",
) -> Model:
    """Load a model from Hugging Face, a folder or a GGUF file. The default is `SAYSO_MODEL`, else granite-4.0-350m.

    A PEFT LoRA is merged into its base. "owner/repo:Q4_K_M" chooses one of a repository's GGUF files.

    `runtime` is "auto", "native", "openvino", "torch" or your own `sayso.runtime.Runtime`. `precision` is
    "auto", "w8a8", "w4a8", "int8", "bf16", "fp16" or "fp32". `device` is "cpu", "cuda", "cuda:1" or "mps". A fitted
    model's folder loads the model that it was fitted on, by default at the same precision. `revision` is a
    branch, tag or commit on Hugging Face.

    `adapter` is "auto" for sayso's decision adapter if it has one for this model, None for the bare model, or an
    adapter's file. It plays no part in generating, and a fit keeps the one that it was made with.
    """
    name = chosen_model(name_or_folder)
    engine, fit = open_model(name, runtime, precision, device, threads, revision, adapter)
    if fit is not None and (drift := fit.base.drift_warning(os.fspath(name), engine)):
        warnings.warn(drift, stacklevel=2)
    if isinstance(runtime, str):  # so that a copy of the model gives the same answers
        precision = engine.runtime.info.precision
    return Model(Jobs(engine, fit), (runtime, precision, device, threads))


def _reload(
    name: str,
    revision: str | None,
    opened_with: _EngineSettings,
    fit: Fit | None,
    adapter: Adapter | str | None = None,
) -> Model:
    engine = open_engine(find_checkpoint(name, revision), *opened_with)
    return Model(Jobs(with_adapter(engine, adapter), fit), opened_with)


class Model:
    """A loaded model. Get one from `load`. It can be shared between threads."""

    def __init__(self, jobs: Jobs, opened_with: _EngineSettings = ("auto", "auto", None, None)) -> None:
        self.jobs, self._opened_with = jobs, opened_with

    def __reduce__(self) -> tuple[Any, ...]:
        """It pickles as what is needed to load it again: its name, its settings and its fit, but no weights."""
        engine = self.jobs.engine
        adapter = "auto" if engine.adapter and is_shipped(engine.adapter) else engine.adapter
        return _reload, (self.name, engine.checkpoint.revision, self._opened_with, self.jobs.fit, adapter)

    def __repr__(self) -> str:
        info = self.runtime.info
        fitted = "" if self.jobs.fit is None else ", fitted"
        adapter = "" if self.adapter is None else ", adapter"
        return f"<sayso.Model {self.name} ({info.name}, {info.precision}, {info.device}{adapter}{fitted})>"

    @property
    def name(self) -> str:
        """The checkpoint's name on Hugging Face, or its path."""
        return self.jobs.engine.checkpoint.name

    @property
    def runtime(self) -> Runtime:
        """What runs it. `runtime.info` has the precision, the device and the context's length."""
        return self.jobs.engine.runtime

    @property
    def adapter(self) -> str | None:
        """The decision adapter that answers fields which have not been fitted, as a digest of its file."""
        return None if (adapter := self.jobs.engine.adapter) is None else adapter.name

    def decide(
        self,
        state: Any,
        schema: SchemaLike | None = None,
        *,
        isolate: bool | None = None,
        scoring: Scoring = "forks",
        temperature: float = 1.0,
        calibrated: bool = True,
        truncate: bool = False,
    ) -> Decision:
        """Answer every field of `schema` about `state`, which is text or any JSON value.

        A language model answers each question by itself. With `isolate=False` they share a prompt, which is
        faster, but lets them sway each other. `scoring="likelihood"` scores each option's whole text, on the
        bare model. `temperature` above 1 flattens the probabilities, and `calibrated=False` gives a fitted
        model's raw ones. `truncate` cuts a state that does not fit, instead of raising `ContextError`.
        A fitted model needs no `schema`.
        """
        settings = DecideSettings(isolate, scoring, temperature, calibrated, truncate)
        return self.jobs.engine.finish(self.jobs.decide(state, self.jobs.decider.schema(schema), settings))

    def decide_many(
        self,
        states: Iterable[Any],
        schema: SchemaLike | None = None,
        *,
        isolate: bool | None = None,
        scoring: Scoring = "forks",
        temperature: float = 1.0,
        calibrated: bool = True,
        truncate: bool = False,
    ) -> Decisions:
        """`decide` for each state or each row of a data frame, lazily, in order and in shared passes."""
        settings = DecideSettings(isolate, scoring, temperature, calibrated, truncate)
        questions = self.jobs.decider.schema(schema)
        jobs = (self.jobs.decide(state, questions, settings) for state in each_state(states))
        decisions = results_in_order(run_packed(self.jobs.engine.driver(), jobs), "states")
        return Decisions(decisions, questions, self.jobs.fit is not None)

    def extract(
        self,
        state: Any,
        schema: SchemaLike | Form | None = None,
        *,
        examples: Sequence[Any] = (),
        max_tokens: int = MAX_TOKENS,
        calibrated: bool = True,
        truncate: bool = False,
    ) -> Extraction:
        """Fill in a JSON Schema or a pydantic model from `state`. A complete result's `values` validate against it.

        Closed fields are decided, and open ones are found in the text, each in at most `max_tokens` tokens. Every
        value has a probability. `examples` are a few rows as for `fit`, and the rest is as for `decide`.
        """
        from sayso.extract.form import read_form

        settings = DecideSettings(calibrated=calibrated, truncate=truncate)
        schema = self.jobs.fit.form if schema is None and self.jobs.fit else schema
        form = read_form(self.jobs.decider.schema(None) if schema is None else schema)
        return self.jobs.engine.finish(self.jobs.extract(state, form, settings, max_tokens, examples))

    def label(
        self,
        source: Any,
        schema: SchemaLike | None = None,
        *,
        column: str | Sequence[str] = (),
        output: str | os.PathLike[str] | None = None,
        prefix: str = "",
        items: str | None = None,
        limit: int | None = None,
        options: ReadOptions | None = None,
        overwrite: bool = False,
        restart: bool = False,
        safe: bool = False,
        isolate: bool | None = None,
        scoring: Scoring = "forks",
        temperature: float = 1.0,
        calibrated: bool = True,
        truncate: bool = False,
        max_tokens: int = MAX_TOKENS,
        progress: Callable[[int, int | None], None] | None = None,
    ) -> Any:
        """`decide` or `extract`, as the schema needs, for each row of a file, a folder or a data frame.

        Returns a new table of the same library (Arrow, for a file) with the answers' columns added. With
        `output`, it streams them to that file instead, resumes an unfinished run, and returns a
        `sayso.label.LabelSummary`. `progress` is called with the rows that are done, and their total.
        `items` names an array whose items each get a row.
        """
        from sayso.label.decide import BatchDecider
        from sayso.label.plan import LabelPlan
        from sayso.label.run import LabelRun

        settings = DecideSettings(isolate, scoring, temperature, calibrated, truncate)
        plan = LabelPlan(schema, self.jobs.fit, settings, prefix, max_tokens, items=items)
        run = LabelRun(
            plan,
            source,
            column=column,
            output=output,
            limit=limit,
            options=options,
            overwrite=overwrite,
            restart=restart,
            safe=safe,
            progress=progress,
            warn=partial(warnings.warn, stacklevel=3),
        )
        if output is None:
            return run.to_frame(BatchDecider(self.jobs.decider, plan))
        return run.to_output(lambda _: self.jobs.decider)

    @property
    def vocabulary(self) -> Vocabulary:
        """Its tokens, for writing a constraint of your own or compiling one to reuse."""
        return self.jobs.generator.vocabulary

    def generate(self, prompt: Prompt, **settings: Unpack[GenerateKeywords]) -> Generation:
        """Continue a prompt: a string (one user message), chat messages or token ids.

        Constrain the text with one of `json_schema`, `regex`, `grammar`, `choices` and `constraint`.
        It is greedy unless you give a `temperature` (with `top_k`, `top_p`, `min_p`, `seed`) or `beams`
        (with `length_penalty`, `results`). It also takes `max_tokens`, `stop` and `repetition_penalty`.
        """
        return self.jobs.engine.finish(self.jobs.generate(prompt, _generate_settings(settings)))

    def stream(self, prompt: Prompt, **settings: Unpack[GenerateKeywords]) -> Stream[str, Generation]:
        """`generate`, as pieces of text. Afterwards, `.result` is the whole `Generation`."""
        checked = _generate_settings(settings)
        return Stream(self.jobs.engine.driver(), lambda emit: self.jobs.generate(prompt, checked, emit))

    def generate_many(
        self,
        prompts: Iterable[Prompt],
        *,
        constraints: Iterable[Constraint | None] | None = None,
        **settings: Unpack[GenerateKeywords],
    ) -> Iterator[Generation]:
        """`generate` for each prompt, lazily, in order and in shared passes. `constraints` has one each."""
        jobs = self.jobs.generator.jobs(
            each_state(prompts, "generate", "prompt"), _generate_settings(settings), constraints
        )
        return results_in_order(run_packed(self.jobs.engine.driver(), jobs, most=16), "prompts")

    def chat(self, messages: str | Sequence[Message], **settings: Unpack[ChatKeywords]) -> ChatReply:
        """The assistant's next message: text, data that fits `json_schema`, or calls to `tools`.

        A tool is a Python function, a pydantic class or OpenAI's dict. `tool_choice` is "auto", "none", "required"
        or a tool's name. Typed output is extracted if the conversation gives its values, and else written, unless
        `mode` is "extract" or "generate". It also takes `parallel_tool_calls` and `generate`'s sampling keywords.
        """
        return self.stream_chat(messages, **settings).result

    def stream_chat(
        self, messages: str | Sequence[Message], **settings: Unpack[ChatKeywords]
    ) -> Stream[str, ChatReply]:
        """`chat`, as pieces of text. Afterwards, `.result` is the whole `ChatReply`, with any calls."""
        from sayso.chat.settings import ChatSettings

        def job(emit: Callable[[str], None]) -> Job[ChatReply]:
            return (yield from self.jobs.chat(messages, ChatSettings.of(settings), lambda _, p: emit(p)))[0]

        return Stream(self.jobs.engine.driver(), job)

    def ask(
        self,
        question: str,
        database: Any,
        *,
        max_rows: int | None = None,
        max_seconds: float = 10.0,
        max_memory_mb: int = 256,
        options: ReadOptions | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
        **settings: Unpack[QueryKeywords],
    ) -> QueryAnswer:
        """Answer a question from a database, a table's file or a data frame, read-only. It tries a few queries."""
        from sayso.sql.database import open_database
        from sayso.sql.execute import check_limits
        from sayso.tables.column_types.readings import Conventions

        check_limits(max_rows, max_seconds, max_memory_mb)
        with open_database(database, options, Conventions(decimal, date_order)) as opened:
            drafts = self._drafts(question, opened, settings)
            answer = drafts.agreed(max_seconds, max_memory_mb).run(
                opened, max_rows=max_rows, max_seconds=max_seconds, max_memory_mb=max_memory_mb
            )
        if answer.cut in ("time", "memory"):  # the caller did not ask for a part of the rows
            warnings.warn(answer.notices[-1], stacklevel=2)
        return answer

    def write_sql(
        self,
        question: str,
        database: Any,
        *,
        options: ReadOptions | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
        **settings: Unpack[QueryKeywords],
    ) -> WrittenQuery:
        """A read-only query that compiles, or `sayso.sql.NoQueryError`. It runs none, so `database` may be a schema.

        `options`, `decimal` and `date_order` say how to read a table. `notes` tells the model about the data.
        It also takes `beams`, `mode`, `schedule`, `max_tokens_to_check`, `max_tokens` and `max_prompt_tokens`.
        """
        from sayso.sql.database import open_catalog_source
        from sayso.tables.column_types.readings import Conventions

        with open_catalog_source(database, options, Conventions(decimal, date_order)) as source:
            return self._drafts(question, source, settings).best()

    def _drafts(self, question: str, source: Any, settings: QueryKeywords) -> Drafts:
        from sayso.sql.asking import QuerySettings

        return self.jobs.engine.finish(self.jobs.write_sql(question, source, QuerySettings.of(settings)))

    def compare(
        self, state: Any, schema: SchemaLike | None = None, *, max_tokens: int | None = None
    ) -> Stream[Event, Comparison]:
        """Race writing JSON freely, writing it under the schema, and `decide`, as a stream of events."""
        questions = self.jobs.decider.schema(schema)
        return Stream(
            self.jobs.engine.driver(),
            lambda emit: self.jobs.compare(state, questions, max_tokens, emit),
        )

    def evaluate(
        self,
        examples: Any,
        schema: SchemaLike | Form | None = None,
        *,
        column: str | Sequence[str] = (),
        gold: Mapping[str, str] | None = None,
        isolate: bool | None = None,
        scoring: Scoring = "forks",
        temperature: float = 1.0,
        calibrated: bool = True,
        truncate: bool = False,
        max_tokens: int = MAX_TOKENS,
        progress: Callable[[int, int], None] | None = None,
    ) -> Evaluation:
        """Measure the answers against labels. `examples` is as for `fit`, and the rest as for `label`.

        It leaves out the rows that the model has learnt from.
        """
        from sayso.learn.evaluation import evaluate

        settings = DecideSettings(isolate, scoring, temperature, calibrated, truncate)
        rows = self._examples(examples, schema, column, gold)
        return evaluate(self.jobs.decider, rows, settings, max_tokens, progress)

    def fit(
        self,
        examples: Any,
        schema: SchemaLike | Form | None = None,
        max_error: float | None = None,
        *,
        min_recall: MinRecall | None = None,
        column: str | Sequence[str] = (),
        gold: Mapping[str, str] | None = None,
        isolate: bool | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> Model:
        """A new model on the same weights, fitted to rows of `{"state": ..., "gold": {field: label}}`.

        `examples` may also be a file, a data frame or a list of them, where `column` names the state and `gold`
        maps a field to its labels' column. It can promise, with 90% confidence, that at most `max_error` of a
        field's answers are wrong, and that it flags a share of the true cases: `min_recall={"fraud": 0.9}`, or
        `{"team": {"legal": 0.9}}`. `progress` is called with the states that have been read, and their total.
        """
        from sayso.learn.fitting import fit_examples

        rows = self._examples(examples, schema, column, gold)
        found = fit_examples(self.jobs.engine, rows, max_error, isolate, progress, min_recall=min_recall)
        for warning in found.summary.warnings:
            warnings.warn(warning, stacklevel=2)
        return Model(Jobs(self.jobs.engine, found.fit), self._opened_with)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a fitted model's folder, for `load`. It replaces an earlier fit there, and nothing else."""
        if self.jobs.fit is None:
            raise SaysoError(
                "This model has not been fitted, so there is nothing to save.", "Save what fit returns."
            )
        save_fit(self.jobs.fit, folder)

    @property
    def schema(self) -> Schema | None:
        """The schema that it was fitted to."""
        return None if self.jobs.fit is None else self.jobs.fit.schema

    @property
    def fit_summary(self) -> FitSummary | None:
        """Each fitted field's method and threshold, and its figures before and after."""
        from sayso.learn.summary import FitSummary

        return None if self.jobs.fit is None else FitSummary.from_dict(self.jobs.fit.summary)

    def _examples(
        self,
        source: Any,
        schema: SchemaLike | Form | None,
        column: str | Sequence[str],
        gold: Mapping[str, str] | None,
    ) -> Examples:
        from sayso.extract.form import read_either
        from sayso.learn.example_reader import read_examples

        fit = self.jobs.fit
        schema = fit.form if schema is None and fit else schema
        questions = self.schema if schema is None else read_either(schema)
        return read_examples(source, questions, column, gold, usual=fit.columns if fit else ())


def _generate_settings(keywords: GenerateKeywords) -> GenerateSettings:
    from sayso.generate.settings import GenerateSettings

    return GenerateSettings.of(keywords)
