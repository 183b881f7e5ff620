"""Typed output: values that are extracted from the conversation, or else a schema for the model to write under."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sayso.chat.conversation import Conversation, transcript
from sayso.chat.intent import asks_about_text, needs_the_request
from sayso.chat.settings import ChatSettings
from sayso.decide.decider import DecideSettings
from sayso.errors import SaysoError, SchemaError
from sayso.extract import MAX_TOKENS
from sayso.extract.form import Form, read_form
from sayso.extract.results import Extraction
from sayso.generate.json_schema import output_schema, schema_text
from sayso.messages import joined, show
from sayso.runtime.driver import Job, Pause
from sayso.schema.errors import FieldError
from sayso.schema.jsonschema.keywords import Node

Extract = Callable[[Any, Form, DecideSettings, int], Job[Extraction]]


@dataclass(frozen=True)
class Typed:
    schema: Node
    """What to write under, unless the `extraction` is complete."""
    extraction: Extraction | None = None
    notices: list[str] = field(default_factory=list)

    @property
    def whole(self) -> Extraction | None:
        return self.extraction if self.extraction is not None and self.extraction.complete else None


def find_values(
    extract: Extract, conversation: Conversation, schema: Node, settings: ChatSettings
) -> Job[Typed]:
    """Extract where the request asks for it, where generating cannot follow the schema, or by the rule."""
    fault, must_write = _fault_in_writing(schema), settings.mode == "generate" or settings.about_tokens
    if fault and must_write:
        raise fault
    insists = settings.mode == "extract" or fault is not None
    if must_write or not (insists or asks_about_text(conversation)):
        return Typed(schema)
    try:
        form = _form(schema, conversation.instructions)
    except SchemaError as error:
        if insists:
            raise fault or error from None
        return Typed(schema)
    # A form that is not split into fields would be written whole anyway.
    if not insists and (len(form.fields) == 1 or needs_the_request(conversation.instructions, form.schema)):
        return Typed(schema)
    text, most = transcript(conversation.spoken), min(settings.writing.max_tokens, MAX_TOKENS)
    notices: list[str] = []
    yield Pause("extract")
    try:
        try:
            found = yield from extract(text, form, DecideSettings(), most)
        except FieldError:  # the description is part of what an open field was fitted to
            if not conversation.instructions:
                raise
            found = yield from extract(text, _form(schema, ""), DecideSettings(), most)
            notices.append("The system messages were not read: a fitted field runs only as it was fitted.")
    except SaysoError as error:
        if insists:
            raise
        return Typed(schema, notices=[joined(error.cause, " So the model wrote the values.")])
    if found.complete:
        return Typed(schema, found, notices)
    causes = " ".join(f"Field {show(name)}: {reason}" for name, reason in found.failures.items())
    if insists:
        raise SaysoError(f"Not every value could be extracted. {causes}", "Make such a field optional.")
    notices.append(f"{causes} So the model wrote a value, which may be invented.")
    return Typed(_keeping(schema, found), found, notices)


def shown_schema(schema: Node) -> str:
    """The instruction that shows a schema to the model."""
    if schema == {"type": "object"}:
        return "Answer with a JSON object."
    if isinstance(parts := schema.get("properties"), dict) and "title" in parts:
        # A small model would give the schema's own title for it.
        schema = {key: part for key, part in schema.items() if key != "title"}
    return f"Answer in JSON that follows this schema:\n{json.dumps(schema, ensure_ascii=False)}"


def _fault_in_writing(schema: Node) -> SchemaError | None:
    try:
        output_schema(schema_text(schema))
    except SchemaError as error:
        return error
    return None


def _form(schema: Node, instructions: str) -> Form:
    """The instructions join the schema's description, so that no value is taken from them."""
    if not isinstance(schema, dict) or not schema.keys() & {"type", "$ref", "anyOf", "oneOf", "allOf"}:
        raise SchemaError("The JSON Schema has no 'type', so there is nothing to extract.", "Give it one.")
    described = "\n".join(filter(None, [instructions, str(schema.get("description") or "")]))
    document = {key: part for key, part in schema.items() if key != "questions"}  # that is another notation
    return read_form(document | ({"description": described} if described else {}), files=False)


def _keeping(schema: Node, found: Extraction) -> Node:
    """`schema`, with each property that was extracted whole fixed at its value, if most of them were."""
    properties = schema.get("properties", {})
    kept = {
        key: {"const": value}
        for key, value in (found.values.items() if isinstance(found.values, dict) else ())
        if key in properties and not any(f"{name}.".startswith(f"{key}.") for name in found.failures)
    }
    if 2 * len(kept) < len(properties) or not kept:
        return schema
    required = list(dict.fromkeys([*schema.get("required", []), *kept]))
    return schema | {"properties": properties | kept, "required": required}
