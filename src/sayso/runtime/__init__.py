"""The token tree and the `Runtime` protocol. The names here are public; the modules below are not."""

from sayso.runtime.conformance import check_runtime
from sayso.runtime.protocol import AdaptableRuntime, Pick, Prefix, Request, Result, Runtime, RuntimeInfo
from sayso.runtime.tree import Tree

__all__ = [
    "AdaptableRuntime",
    "Pick",
    "Prefix",
    "Request",
    "Result",
    "Runtime",
    "RuntimeInfo",
    "Tree",
    "check_runtime",
]
