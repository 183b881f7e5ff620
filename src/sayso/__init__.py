"""sayso makes a local language model give only the answers you allow."""

from sayso.decide.answers import Answer, Decision
from sayso.errors import ContextError, SaysoError, SchemaError
from sayso.model import Model, load
from sayso.schema import Choice, Option, Score, YesNo

__version__ = "0.1.0"

__all__ = [
    "Answer",
    "Choice",
    "ContextError",
    "Decision",
    "Model",
    "Option",
    "SaysoError",
    "SchemaError",
    "Score",
    "YesNo",
    "load",
]
