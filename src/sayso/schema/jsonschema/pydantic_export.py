"""The JSON Schema of a pydantic model, or of any type that pydantic knows."""

from enum import Enum
from functools import cache
from typing import Any

from sayso.errors import SchemaError
from sayso.schema.jsonschema.keywords import NAMES, ZONE_OPTIONAL
from sayso.schema.option_names import member_names

NO_JSON = "JSON cannot hold this type"


def pydantic_document(model: Any) -> dict[str, Any]:
    from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter

    try:
        describe = getattr(model, "model_json_schema", None) or TypeAdapter(model).json_schema
        return dict(describe(schema_generator=_generator()))
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        cause = error.message.splitlines()[0]
        raise SchemaError(f"pydantic cannot describe {getattr(model, '__name__', 'it')}: {cause}") from None


def _with_names(described: dict[str, Any], values: list[Any]) -> dict[str, Any]:
    """pydantic leaves out the names of an enum's members."""
    labels = [
        member_names(type(value)).get(value.name) if isinstance(value, Enum) else None for value in values
    ]
    if not any(labels) or len(described.get("enum", ())) != len(values):
        return described
    # An Enum's aliases repeat their member's value.
    named = {repr(v): (v, label or str(v)) for v, label in zip(described["enum"], labels, strict=True)}
    return described | {"enum": [v for v, _ in named.values()], NAMES: [name for _, name in named.values()]}


@cache
def _generator() -> Any:
    from pydantic.json_schema import GenerateJsonSchema

    class Lenient(GenerateJsonSchema):
        """Leaves a type that JSON cannot hold open, so that it is refused by its field's name."""

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
            return {"$comment": NO_JSON}

        def enum_schema(self, schema: Any) -> dict[str, Any]:
            return _with_names(super().enum_schema(schema), schema["members"])

        def literal_schema(self, schema: Any) -> dict[str, Any]:
            return _with_names(super().literal_schema(schema), schema["expected"])

        def dict_schema(self, schema: Any) -> dict[str, Any]:
            """pydantic's own leaves the keys open where they are integers, or have a pattern."""
            described = dict(super().dict_schema(schema))
            if schema.get("keys_schema", {}).get("type") == "int":
                described["patternProperties"] = {
                    "^-?[0-9]{1,18}$": described.pop("additionalProperties", True)
                }
            return (
                described | {"additionalProperties": False} if "patternProperties" in described else described
            )

        def datetime_schema(self, schema: Any) -> dict[str, Any]:
            """A pattern says whether it must have a time zone, or must not."""
            constraint = schema.get("tz_constraint")
            if constraint is None:
                return dict(super().datetime_schema(schema)) | {ZONE_OPTIONAL: True}
            if constraint != "naive":
                return dict(super().datetime_schema(schema)) | {"pattern": "(Z|[-+][0-9]{2}:[0-9]{2})$"}
            day = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
            time = "([01][0-9]|2[0-3])(:[0-5][0-9]){2}"
            # The format `date-time` has a zone, which a mask would insist on.
            return {"type": "string", "format": "date-time-local", "pattern": f"^{day}T{time}$"}

        def time_schema(self, schema: Any) -> dict[str, Any]:
            optional = {ZONE_OPTIONAL: True} if schema.get("tz_constraint") in (None, "naive") else {}
            return dict(super().time_schema(schema)) | optional

        def decimal_schema(self, schema: Any) -> dict[str, Any]:
            """As a number only: the pattern of its text form looks ahead, which no mask can."""
            described = super().decimal_schema(schema)
            places = schema.get("decimal_places")
            step = {} if places is None else {"multipleOf": float(f"1e-{places}")}
            return step | dict(described.get("anyOf", [described])[0])

    return Lenient
