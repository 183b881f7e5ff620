"""Questions, and the readers that turn every schema notation into one `Schema`."""

from sayso.schema.fields import Schema
from sayso.schema.questions import Choice, Option, Question, Score, Tags, Value, YesNo
from sayso.schema.read import PRESETS, SchemaLike, read_schema
from sayso.schema.write import to_json, to_json_schema, to_yaml

__all__ = [
    "PRESETS",
    "Choice",
    "Option",
    "Question",
    "Schema",
    "SchemaLike",
    "Score",
    "Tags",
    "Value",
    "YesNo",
    "read_schema",
    "to_json",
    "to_json_schema",
    "to_yaml",
]
