"""Reading YAML so that no option changes silently.

PyYAML's loaders follow YAML 1.1, where `no` is false and `010` is 8; they also keep the last of two equal
keys and recurse without a limit. So only its parser is used, and the values are built here.
ruamel.yaml would not do: its own parser refuses a tab after a colon or before a comment, and is many times slower.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from sayso.errors import SchemaError
from sayso.messages import show
from sayso.schema import limits
from sayso.schema.documents import FIELD_DEPTH, Document, repeated_key, under
from sayso.schema.errors import LineError

_CONSTANTS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_NO_KEY, _MERGE = object(), object()


@dataclass(slots=True)
class _Node:
    value: Any
    size: int = 1  # values within, with aliases written out
    height: int = 0
    anchor: str | None = None
    key: object = _NO_KEY  # of an open mapping: the key that awaits its value
    merged: list[dict[Any, Any]] = field(default_factory=list)


def parse_yaml(text: str) -> Document:
    builder = _Builder()
    line = 1
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            line = event.start_mark.line + 1 if event.start_mark else line
            builder.take(event, line)
    except SchemaError as error:
        raise LineError(line, error.cause, error.fix) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else line
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, so it can notice first
            raise LineError(line, *limits.TOO_DEEP) from None
        raise LineError(
            line,
            f"not valid YAML ({error.problem}).",
            "Indent with spaces, and quote text that holds punctuation.",
        ) from None
    except yaml.YAMLError:
        control = re.search("[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
        line = text.count("\n", 0, control.start()) + 1 if control else line
        raise LineError(line, "YAML does not allow this control character.", "Remove it.") from None
    return Document(builder.roots[0] if builder.roots else None, builder.lines)


class _Builder:
    def __init__(self) -> None:
        self.roots: list[Any] = []
        self.lines: dict[tuple[object, ...], int] = {}
        self.open: list[_Node] = []
        self.anchors: dict[str, _Node] = {}
        self.repeated = 0

    def take(self, event: Any, line: int) -> None:
        # A '---' on the last line starts a document that holds one empty scalar, which does no harm.
        if self.roots and isinstance(event, yaml.NodeEvent) and getattr(event, "value", None) != "":
            raise SchemaError("the file holds several YAML documents.", "Keep one.")
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
            self._add(_Node(value, limits.weight(value), anchor=event.anchor), line)
        elif isinstance(event, yaml.AliasEvent):
            self._add(self._alias(str(event.anchor)), line)
        elif isinstance(event, yaml.CollectionStartEvent):
            _refuse_tag(event.tag)
            if len(self.open) == limits.MAX_DEPTH:
                raise SchemaError(*limits.TOO_DEEP)
            empty: object = {} if isinstance(event, yaml.MappingStartEvent) else []
            self.open.append(_Node(empty, height=1, anchor=event.anchor))
        elif isinstance(event, yaml.CollectionEndEvent):
            node = self.open.pop()
            for mapping in node.merged:
                node.value.update({key: value for key, value in mapping.items() if key not in node.value})
            self._add(node, line)

    def _path(self) -> list[object]:
        return [None if node.key in (_NO_KEY, _MERGE) else node.key for node in self.open]

    def _scalar(self, event: Any) -> object:
        text: str = event.value
        if event.tag in _TEXT_TAGS:
            return text
        _refuse_tag(event.tag)
        if event.style:
            return text
        parent = self.open[-1] if self.open else None
        if text == "" and parent and isinstance(parent.value, list):
            raise SchemaError(f"a list item is empty{under(self._path())}.", "Remove it, or write null.")
        if text == "<<" and parent and isinstance(parent.value, dict) and parent.key is _NO_KEY:
            return _MERGE
        if text in _CONSTANTS:
            return _CONSTANTS[text]
        if not _JSON_NUMBER.fullmatch(text):
            return text
        number = json.loads(text) if len(text) <= 1001 else None
        if json.dumps(number) != text:
            raise SchemaError(
                f"{show(text)}{under(self._path())} would change if read as a number.",
                f"Put it in quotes to keep it as text{'' if number is None else f', or write {number}'}.",
            )
        return number

    def _alias(self, anchor: str) -> _Node:
        if any(node.anchor == anchor for node in self.open):
            raise SchemaError(*limits.TOO_DEEP)
        if anchor not in self.anchors:
            raise SchemaError(f"the alias *{anchor} has no anchor.", "Define it first, or put it in quotes.")
        node = self.anchors[anchor]
        self.repeated += node.size
        if self.repeated > limits.MAX_REPEATED:
            raise SchemaError(*limits.TOO_REPEATED)
        if len(self.open) + node.height > limits.MAX_DEPTH:
            raise SchemaError(*limits.TOO_DEEP)
        return _Node(node.value, node.size, node.height)

    def _add(self, node: _Node, line: int) -> None:
        if node.anchor is not None and node.value is not _MERGE:
            self.anchors[node.anchor] = node
        if not self.open:
            self.roots.append(node.value)
            return
        parent = self.open[-1]
        parent.size += node.size
        parent.height = max(parent.height, node.height + 1)
        if isinstance(parent.value, list):
            parent.value.append(node.value)
        elif parent.key is _NO_KEY:
            self._start_pair(parent, node.value, line)
        else:
            _end_pair(parent, node.value)
        # The finished schema is checked too. This spares parsing the rest of a huge file.
        if len(parent.value) > limits.MAX_OPTIONS and len(self.open) > FIELD_DEPTH:
            raise SchemaError(
                f"there are more than {limits.MAX_OPTIONS:,} options{under(self._path())}.",
                "Split them into several questions.",
            )

    def _start_pair(self, parent: _Node, key: object, line: int) -> None:
        if isinstance(key, list | dict):
            raise SchemaError(f"the key {show(key)} is a list or a mapping.", "Put it in quotes.")
        if key in parent.value:
            raise SchemaError(*repeated_key(key, self._path()))
        parent.key = key
        if len(self.open) <= FIELD_DEPTH:
            self.lines[tuple(self._path())] = line


def _end_pair(parent: _Node, value: object) -> None:
    if parent.key is _MERGE:
        mappings: list[Any] = value if isinstance(value, list) else [value]
        if not all(isinstance(mapping, dict) for mapping in mappings):
            raise SchemaError("'<<' merges mappings only.", "Put it in quotes if it is an option.")
        parent.merged += mappings
    else:
        parent.value[parent.key] = value
    parent.key = _NO_KEY


def _refuse_tag(tag: str | None) -> None:
    if tag not in (None, "tag:yaml.org,2002:map", "tag:yaml.org,2002:seq"):
        raise SchemaError(
            f"the YAML tag {show(tag)} is not supported.", "Remove it, or put the text in quotes."
        )
