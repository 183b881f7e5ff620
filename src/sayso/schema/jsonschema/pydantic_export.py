"""The JSON Schema of a pydantic model."""

from typing import Any

from sayso.errors import SchemaError

NO_JSON = "JSON cannot hold this type"


def pydantic_document(model: Any) -> dict[str, Any]:
    from pydantic import PydanticUndefinedAnnotation, PydanticUserError
    from pydantic.json_schema import GenerateJsonSchema

    class Lenient(GenerateJsonSchema):
        """Leaves a type that JSON cannot hold open, so that it is refused by its field's name."""

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
            return {"$comment": NO_JSON}

        def datetime_schema(self, schema: Any) -> dict[str, Any]:
            """The format `date-time` has a time zone, which a naive one must not."""
            if schema.get("tz_constraint") != "naive":
                return dict(super().datetime_schema(schema))
            day = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
            time = "([01][0-9]|2[0-3])(:[0-5][0-9]){2}"
            return {"type": "string", "pattern": f"^{day}T{time}$"}

        def decimal_schema(self, schema: Any) -> dict[str, Any]:
            """As a number only: the pattern of its text form looks ahead, which no mask can."""
            described = super().decimal_schema(schema)
            places = schema.get("decimal_places")
            step = {} if places is None else {"multipleOf": float(f"1e-{places}")}
            return step | dict(described.get("anyOf", [described])[0])

    try:
        return dict(model.model_json_schema(schema_generator=Lenient))
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        cause = error.message.splitlines()[0]
        raise SchemaError(f"pydantic cannot describe {model.__name__}: {cause}") from None
