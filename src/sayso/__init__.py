"""sayso makes a local language model give only the answers you allow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sayso.errors import ContextError, SaysoError, SchemaError

if TYPE_CHECKING:
    from sayso import sql
    from sayso.chat.results import ChatReply, ToolCall
    from sayso.decide.answers import Answer, Decision
    from sayso.extract.results import Extracted, Extraction
    from sayso.generate.constraint import Constraint
    from sayso.generate.processor import LogitsProcessor
    from sayso.generate.results import Generation
    from sayso.generate.vocabulary import Vocabulary
    from sayso.model import Model, load
    from sayso.schema import Choice, Option, Score, Tags, YesNo

__version__ = "0.2.0"

__all__ = [
    "Answer",
    "ChatReply",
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
    "Tags",
    "ToolCall",
    "Vocabulary",
    "YesNo",
    "load",
    "sql",
]

# Each is imported when it is first used, so that a program which only reads a table loads no model code.
_PACKAGES = ("compare", "export", "label", "learn", "runtime", "schema", "sql", "tables")
_NAMES = {
    "chat.results": ("ChatReply", "ToolCall"),
    "decide.answers": ("Answer", "Decision"),
    "extract.results": ("Extracted", "Extraction"),
    "generate.constraint": ("Constraint",),
    "generate.processor": ("LogitsProcessor",),
    "generate.results": ("Generation",),
    "generate.vocabulary": ("Vocabulary",),
    "model": ("Model", "load"),
    "schema": ("Choice", "Option", "Score", "Tags", "YesNo"),
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> Any:
        if name in _PACKAGES:
            return import_module(f"sayso.{name}")
        for module, names in _NAMES.items():
            if name in names:
                return getattr(import_module(f"sayso.{module}"), name)
        raise AttributeError(f"module 'sayso' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_PACKAGES, "__version__"})
