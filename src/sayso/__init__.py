"""sayso makes a local language model give only the answers you allow."""

from sayso import sql
from sayso.decide.answers import Answer, Decision
from sayso.errors import ContextError, SaysoError, SchemaError
from sayso.extract.results import Extracted, Extraction
from sayso.generate.constraint import Constraint
from sayso.generate.processor import LogitsProcessor
from sayso.generate.results import Generation
from sayso.generate.vocabulary import Vocabulary
from sayso.model import Model, load
from sayso.schema import Choice, Option, Score, YesNo

__version__ = "0.1.0"

__all__ = [
    "Answer",
    "Choice",
    "Constraint",
    "ContextError",
    "Decision",
    "Extracted",
    "Extraction",
    "Generation",
    "LogitsProcessor",
    "Model",
    "Option",
    "SaysoError",
    "SchemaError",
    "Score",
    "Vocabulary",
    "YesNo",
    "load",
    "sql",
]
