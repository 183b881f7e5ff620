"""Questions, and the readers that turn every schema notation into one `Schema`."""

from sayso.schema.fields import Schema
from sayso.schema.questions import Choice, Option, Question, Score, Value, YesNo
from sayso.schema.read import SchemaLike, read_schema

__all__ = ["Choice", "Option", "Question", "Schema", "SchemaLike", "Score", "Value", "YesNo", "read_schema"]
