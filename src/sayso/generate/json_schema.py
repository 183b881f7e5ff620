"""Reads the JSON Schema of an output, and checks what is written under it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from sayso.errors import SchemaError
from sayso.generate.limits import check_json_schema
from sayso.messages import describe_error, show
from sayso.schema.documents import read_text
from sayso.schema.errors import at_pointer
from sayso.schema.jsonschema.keywords import NAMES, NOTES, Node, Part, descendants, map_children
from sayso.schema.jsonschema.normalise import normalise, warn_of_keywords, with_null
from sayso.schema.jsonschema.pydantic_export import NO_JSON, pydantic_document
from sayso.schema.jsonschema.references import References
from sayso.schema.jsonschema.repairs import named_values, repaired
from sayso.schema.jsonschema.validation import check_keywords, errors
from sayso.schema.limits import MAX_DEPTH, check_brackets
from sayso.schema.regexes import compiled_pattern, loosened

CHECKED = {"uniqueItems", "propertyNames"}  # no mask can follow these, so they are checked on the output
_BOUNDS = {
    *("required", "minProperties", "maxProperties", "minItems", "maxItems", "uniqueItems"),
    *("minLength", "maxLength", "pattern"),
    *("multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
_SUPPORTED = {
    *("properties", "patternProperties", "anyOf", "oneOf", "allOf", "prefixItems", "items", "discriminator"),
    *("additionalProperties", "type", "enum", "const", "$ref", "format"),
    *(_BOUNDS - CHECKED),
}


def schema_text(source: Any) -> str:
    """A JSON Schema given as data, as JSON text, as a file's `Path` or as a Python type, in JSON text."""
    try:
        if isinstance(source, Path | str):
            text = read_text(source) if isinstance(source, Path) else source
            check_brackets(text)
            source = json.loads(text)
        elif not isinstance(source, Mapping | bool):
            source = pydantic_document(source)
        return json.dumps({} if source is True else source, allow_nan=False, default=dict)
    except SchemaError as error:
        if not isinstance(source, Path | str):
            raise
        raise error.within("Cannot use this json_schema") from None
    except RecursionError:
        raise SchemaError(
            f"The JSON Schema is nested more than {MAX_DEPTH} levels deep.", "Flatten it."
        ) from None
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        cause = describe_error(error)
        raise SchemaError(f"json_schema must be a JSON Schema or a pydantic model ({cause}).") from None


def parse(source: Any, text: str) -> Any:
    """Finished output as data, or as an instance if the schema was a Python type."""
    if isinstance(source, Mapping | bool | str | Path):
        return json.loads(text)
    import pydantic

    try:
        return pydantic.TypeAdapter(source).validate_json(text)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise SchemaError(
            f"The output {text[:200]!r} fits the JSON Schema, but the type's own validator refused "
            f"{'.'.join(map(str, fault['loc'])) or 'it'}: {fault['msg']}.",
            "State that rule in the field's type.",
        ) from error


@dataclass(frozen=True)
class OutputSchema:
    """A user's schema, normalised, with the target of every reference in its `$defs`."""

    root: Node

    @cached_property
    def parts(self) -> list[Node]:
        return [part for root in roots(self.root) for part in descendants(root)]

    @cached_property
    def rewrites(self) -> bool:
        """Whether `finish` may change a text."""
        return any("uniqueItems" in part or named_values(part) for part in self.parts)

    @cached_property
    def needs_check(self) -> bool:
        """Whether it has a rule that its mask does not follow."""
        return any(part.keys() & CHECKED or mask_pattern(part) != part.get("pattern") for part in self.parts)

    def fault(self, text: str) -> SchemaError | None:
        try:
            fault = next(errors(json.loads(text), self.root), None)
        except (RecursionError, ValueError):
            return SchemaError("The output nests too deeply, or has too long a number, to be checked.")
        return fault and SchemaError(
            f"The model wrote {show(fault.instance)} at /{'/'.join(map(str, fault.path))}, which breaks the "
            f"schema's {fault.validator!r}. That rule can only be checked afterwards.",
            "Say it in the prompt, or state it with a pattern that does not look around.",
        )

    def finish(self, text: str) -> str:
        """What was written under `mask_schema(names=True)`, as JSON that validates."""
        if self.rewrites:
            with suppress(RecursionError, ValueError):  # which `fault` reports
                if (mended := repaired(json.loads(text), self.root)) != json.loads(text):
                    text = json.dumps(mended, ensure_ascii=False)
        if fault := self.fault(text):
            raise fault
        return text


@lru_cache(maxsize=64)
def output_schema(text: str) -> OutputSchema:
    document = json.loads(text)
    if not isinstance(document, dict):
        raise SchemaError(f"A JSON Schema must be an object that something can satisfy, not {text[:40]}.")
    check_json_schema(document)
    schema, definitions = _Translator(document).translate()
    warn_of_keywords(document)
    output = OutputSchema(schema | {"$defs": definitions} if definitions else schema)
    if output.rewrites or output.needs_check:
        # llguidance skips a keyword that is not for its schema's type, but the validator may apply it.
        for part in output.parts:
            check_keywords({key: part[key] for key in part.keys() & _BOUNDS})
    return output


def roots(schema: Node) -> list[Any]:
    return [schema, *schema.get("$defs", {}).values()]


def mask_pattern(part: Node) -> Any:
    """Its pattern, less what no mask can follow."""
    return loosened(given, whole=False) if isinstance(given := part.get("pattern"), str) else given


class _Translator:
    """Normalises a document, and gathers the targets of its references, wherever they stood."""

    def __init__(self, document: Node) -> None:
        self._document, self._references = document, References(document)
        self._names: dict[int, str] = {}  # by the target's id
        self._targets: list[tuple[Any, str]] = []

    def translate(self) -> tuple[Node, dict[str, Part]]:
        """The schema and its `$defs`."""
        root = self._part(self._document, "#")
        assert isinstance(root, dict)
        # The list grows while it is read, as targets name further targets.
        return root, {self._names[id(target)]: self._part(target, at) for target, at in self._targets}

    def _part(self, given: Any, where: str) -> Part:
        if isinstance(given, bool):
            return given
        if not isinstance(given, dict):
            raise SchemaError(f"The JSON Schema at {where} must be an object.")
        if given.get("$comment") == NO_JSON:
            raise SchemaError(f"{NO_JSON}: {where}.", "Use another.")
        node = normalise(given, self._references)
        nullable = node.pop("nullable", False)
        if node.get("uniqueItems") is False:
            del node["uniqueItems"]
        # Dropping repeats could leave too few items, or move one from its place.
        checked = (
            {"propertyNames"}
            if "prefixItems" in node or node.get("minItems") not in (None, 0, 1)
            else CHECKED
        )
        if refused := sorted((node.keys() - _SUPPORTED - checked - NOTES) | (given.keys() & {"x-guidance"})):
            raise SchemaError(
                f"The JSON Schema keyword {refused[0]!r} at {where} is not supported.",
                "Remove it, or check it yourself on the output.",
            )
        node = {
            key: value for key, value in node.items() if key not in NOTES - {"title", "discriminator", NAMES}
        }
        with at_pointer(where):
            if mask_pattern(node) != node.get("pattern"):
                compiled_pattern(node["pattern"])
        for key in node.keys() & {"const", "enum"}:
            json.loads(json.dumps(node[key]), parse_int=lambda digits: _check_exact(digits, where))
        if "$ref" in node:
            with at_pointer(where):
                target = self._references.target(given)
            if id(target) not in self._names:
                self._names[id(target)] = f"type{len(self._names)}"
                self._targets.append((target, node["$ref"]))
            node["$ref"] = f"#/$defs/{self._names[id(target)]}"
        node = map_children(node, where, lambda child, at, _: self._part(child, at))
        if "propertyNames" in node:
            check_keywords(node["propertyNames"])
        return with_null(node, {}) if nullable else node


def _check_exact(digits: str, where: str) -> None:
    if abs(int(digits)) > 2**53:
        raise SchemaError(
            f"The number {digits} at {where} is too large to be kept exactly.", "Make it a string."
        )
