"""Judging a value by a normalised JSON Schema."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache
from typing import Any

from sayso.errors import SchemaError
from sayso.messages import show
from sayso.schema.errors import FieldError
from sayso.schema.jsonschema.keywords import TYPES
from sayso.schema.regexes import compiled_pattern


def is_valid(value: Any, schema: Any) -> bool:
    return bool(_validator()(schema).is_valid(value))


def judge(schema: dict[str, Any]) -> Callable[[Any], bool]:
    """`is_valid` for many options, which are scalars. It does not search an enum for each."""
    listed = [schema["enum"]] if "enum" in schema else []
    listed += [[schema["const"]]] if "const" in schema else []
    # To Python, but not to JSON, true is 1.
    sets = [{(type(v) is bool, v) for v in values if not isinstance(v, list | dict)} for values in listed]
    rest = _validator()({key: value for key, value in schema.items() if key not in ("enum", "const")})
    return lambda value: all((type(value) is bool, value) in s for s in sets) and rest.is_valid(value)


def errors(value: Any, schema: Any) -> Iterator[Any]:
    """jsonschema's errors. The schema may refer to its own `$defs`, by name."""
    if "$defs" not in schema:
        yield from _validator()(schema).iter_errors(value)
        return
    import jsonschema

    # Each branch of a recursive union would otherwise judge all that lies below it again.
    known: dict[tuple[str, int], list[Any]] = {}

    def follow(validator: Any, reference: str, inner: Any, _: Any) -> Iterator[Exception]:
        if (key := (reference, id(inner))) not in known:
            known[key] = list(validator.descend(inner, schema["$defs"][reference.rpartition("/")[2]]))
        return map(jsonschema.ValidationError.create_from, known[key])

    extend: Any = jsonschema.validators.extend
    yield from extend(_validator(), {"$ref": follow})(schema).iter_errors(value)


def faults(value: Any, schema: Any) -> Iterator[Any]:
    """jsonschema's errors, with those within each branch of a union."""
    found = list(_validator()(schema).iter_errors(value))
    for fault in found:
        found += fault.context
        yield fault


def check_keywords(schema: Any) -> None:
    """Refuse a keyword whose value is of the wrong kind, such as a minimum that is text."""
    from jsonschema.exceptions import best_match

    if not (fault := best_match(_validator()(_validator().META_SCHEMA).iter_errors(schema))):
        return
    path = list(fault.absolute_path)
    where = "/".join(map(str, path))
    error = SchemaError(f"The JSON Schema is malformed at #/{where}: {fault.message[:200]}.", "Correct it.")
    if path[-1:] == ["type"] and isinstance(fault.instance, str):
        error = unknown_type(fault.instance).within(f"At #/{where}")
    # A document's reader adds the field's line.
    raise FieldError(path[1], error.cause, error.fix) if path[0:1] == ["properties"] and path[1:] else error


def unknown_type(name: object) -> SchemaError:
    fix = 'Put "null" in quotes.' if name is None else f"Use one of {', '.join(TYPES)}."
    if name in ("date", "date-time", "time", "email"):
        fix = f'Write "type": "string", "format": "{name}".'
    return SchemaError(f"{show(name)} is not a JSON Schema type.", fix)


@cache
def _validator() -> Any:
    import jsonschema

    def matches(source: str, text: str) -> bool:
        return compiled_pattern(source)(text)

    def pattern(_: Any, source: str, value: Any, __: Any) -> Iterator[Exception]:
        if isinstance(value, str) and not matches(source, value):
            yield jsonschema.ValidationError(f"{show(value)} does not match {show(source)}")

    def by_pattern(validator: Any, parts: Any, value: Any, _: Any) -> Iterator[Exception]:
        for key in value if isinstance(value, dict) else ():
            for source in (source for source in parts if matches(source, key)):
                yield from validator.descend(value[key], parts[source], path=key, schema_path=source)

    def others(validator: Any, part: Any, value: Any, schema: Any) -> Iterator[Exception]:
        listed, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
        for key in value if isinstance(value, dict) else ():
            if key in listed or any(matches(source, key) for source in patterns):
                continue
            if part is False:
                yield jsonschema.ValidationError(f"the key {show(key)} is not allowed")
            else:
                yield from validator.descend(value[key], part, path=key)

    def multiple(validator: Any, step: float, value: Any, _: Any) -> Iterator[Exception]:
        # In decimal, as the standard has it: in floats, 19.99 is no multiple of 0.01.
        if validator.is_type(value, "number") and Fraction(repr(value)) % Fraction(repr(step)):
            yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")

    extend: Any = jsonschema.validators.extend
    patterns = {"pattern": pattern, "patternProperties": by_pattern, "additionalProperties": others}
    return extend(jsonschema.Draft202012Validator, patterns | {"multipleOf": multiple})
