"""Jinja's sandbox, with limits on time and memory. A template comes with a model, so anyone may have written it.

Whatever a template makes or prints is charged to an allowance. What can grow by much in one step is charged first.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized, ValuesView
from collections.abc import Set as AbstractSet
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

MAX_SOURCE = 1_000_000  # characters: several times the longest templates
MAX_SECONDS = 5.0  # of this thread's CPU time, and as much again for every 100 messages
_BASE_ALLOWANCE = 1 << 24  # about bytes
_ITEM = 8  # what a place in a list costs
_MOST_BITS = 4096  # of a product or a power

# Filters and methods that add to each part of their subject as much as an argument says.
_WIDENING = {
    *("batch", "center", "expandtabs", "indent", "join", "ljust", "rjust", "slice"),
    *("to_bytes", "tojson", "translate", "zfill"),
}


@dataclass
class _Allowance:
    size: int
    deadline: float


_allowance: ContextVar[_Allowance] = ContextVar("allowance")  # unset while compiling, so nothing is folded


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def __init__(self, filters: Mapping[str, Callable[..., Any]], **options: Any) -> None:
        super().__init__(optimized=False, **options)
        del self.globals["lipsum"]
        self.globals["namespace"] = _Namespace
        self.filters = {name: _limited(name, f) for name, f in {**self.filters, **filters}.items()}
        self.filters |= {"_charged": _charged, "_timed": _timed}

    def template(self, source: str) -> jinja2.Template:
        if len(source) > MAX_SOURCE:
            raise SecurityError(f"it has {len(source):,} characters, and the limit is {MAX_SOURCE:,}")
        return self.from_string(_Metered().visit(self.parse(source)).set_environment(self))

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *(value for key, value in kwargs.items() if key not in ("_loop_vars", "_block_vars"))]
        subject = getattr(getattr(function, "__wrapped__", function), "__self__", None)
        if isinstance(subject, str | bytes | int):
            args = tuple(map(_listed, args))
            _charge(_growth(function.__name__, subject, [*args, *given[len(args) :]]))
        return _charged(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            if left.bit_length() * (right if operator == "**" else 1) + right.bit_length() > _MOST_BITS:
                raise SecurityError("it makes too large a number")
        elif operator == "*" and (isinstance(left, int) or isinstance(right, int)):
            times, repeated = (left, right) if isinstance(left, int) else (right, left)
            _charge(max(times, 0) * _size(repeated) if isinstance(repeated, Sized) else 0)
        elif operator == "%":
            _charge(_growth("format", left, list(right) if isinstance(right, tuple) else [right]))
        return _charged(super().call_binop(context, operator, left, right))


def render(template: jinja2.Template, messages: Sized, **variables: Any) -> str:
    """A template may copy all that it is given many times, and again for each message."""
    size = _BASE_ALLOWANCE + _size([messages, variables]) * 8 * (len(messages) + 16)
    token = _allowance.set(_Allowance(size, time.thread_time() + MAX_SECONDS * (1 + len(messages) / 100)))
    try:
        return template.render(messages=messages, **variables)
    finally:
        _allowance.reset(token)


class _Metered(NodeTransformer):
    """Adds the checks that the sandbox has no hook for."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _through("_timed", node.iter)
        elif isinstance(node, nodes.Output):
            node.nodes = [_through("_charged", child) for child in node.nodes]
        elif (
            isinstance(node, nodes.Concat | nodes.List | nodes.Dict)
            or (isinstance(node, nodes.Tuple) and node.ctx == "load")
            or (isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice))
        ):
            return _through("_charged", node)
        return node


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _Namespace(Namespace):
    def __repr__(self) -> str:  # what it holds may have grown since it was charged for
        return "<Namespace>"


def _limited(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    first = int(hasattr(function, "jinja_pass_arg"))  # Jinja gives some filters its own state first

    @wraps(function)
    def limited(*args: Any, **kwargs: Any) -> Any:
        subject, rest = _listed(args[first]) if name in _WIDENING else args[first], args[first + 1 :]
        _charge(_growth(name, subject, [*rest, *kwargs.values()]))
        return _charged(function(*args[:first], subject, *rest, **kwargs))

    return limited


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value


def _growth(name: str, subject: Any, given: list[Any]) -> int:
    """About the most that a filter or a method can add to its subject."""
    if name == "replace" and len(given) > 1:
        return str(subject).count(str(given[0])) * _size(given[1])
    if name == "join" and given:  # the filter's subject is the parts, and the method's is what goes between
        return len(subject) * len(given[0] if isinstance(given[0], Sized) else str(given[0]))
    if name not in (*_WIDENING, "format", "format_map"):
        return 0
    most = max((abs(value) if isinstance(value, int) else _size(value) for value in given), default=0)
    if name in _WIDENING:
        return _size(subject) * most
    text = str(subject)
    widths = sum(map(int, re.findall(r"(?:%|{[^{}:]{0,40}:)[^\d%{}]{0,3}(\d+)", text)))
    # A number is a width only where a field asks for one.
    longest = most if re.search(r"%.?\*|:.{0,3}{", text) else max(map(_size, given), default=0)
    return widths + (text.count("%") + text.count("{")) * longest


def _size(value: Any) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, dict):
        return 2 * _ITEM * len(value) + sum(map(_size, value)) + sum(map(_size, value.values()))
    if isinstance(value, range):
        return _ITEM * len(value)
    if isinstance(value, list | tuple | AbstractSet | ValuesView):
        return _ITEM * len(value) + sum(map(_size, value))
    return _ITEM


def _charge(size: int) -> None:
    allowance = _allowance.get()
    allowance.size -= size
    if allowance.size < 0:
        raise SecurityError("it makes too much text")
    if time.thread_time() > allowance.deadline:
        raise SecurityError("it runs for too long")


def _charged(value: Any) -> Any:
    _charge(_size(value))
    return value


def _timed(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _charge(0)
        yield item
