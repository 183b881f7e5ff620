"""Reading YAML so that no option changes silently.

PyYAML builds the document. Its own loaders follow YAML 1.1, where `no` is false and `010` is 8; they also keep the
last of two equal keys and recurse without a limit. So each node is checked as it is composed.
"""

import json
import re
from typing import Any

import yaml

from sayso.errors import SchemaError
from sayso.messages import show
from sayso.schema import limits, yaml_slips
from sayso.schema.documents import FIELD_DEPTH, Document, repeated_key, under
from sayso.schema.errors import LineError

_CONSTANTS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_TAG = "tag:yaml.org,2002:"
_TAGS = {yaml.ScalarEvent: "str", yaml.SequenceStartEvent: "seq", yaml.MappingStartEvent: "map"}


def parse_yaml(text: str) -> Document:
    if control := re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]", text):
        line = text.count("\n", 0, control.start()) + 1
        raise LineError(line, f"YAML cannot hold the control character {show(control[0])}.", "Remove it.")
    loader = _Loader(text.removeprefix("\ufeff"))
    try:
        return Document(loader.load(), loader.lines)
    except LineError:
        raise
    except SchemaError as error:
        raise LineError(loader.line, error.cause, error.fix) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else loader.line
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, so it can notice first
            raise LineError(line, *limits.TOO_DEEP) from None
        if error.context_mark and "scanning" in str(error.context):  # such as a quote that never closes
            line = error.context_mark.line + 1 if "tab" not in str(error.problem) else line
        if re.search(yaml_slips.ODD_SPACE, "".join(loader.text[max(line - 2, 0) : line])):
            raise LineError(line, *yaml_slips.ODD_SPACE_FAULT) from None
        fix = "Line the items up with spaces, and put text that holds punctuation in quotes."
        raise LineError(line, f"not valid YAML ({error.problem}).", fix) from None


class _Loader(yaml.composer.Composer, yaml.constructor.SafeConstructor, yaml.resolver.BaseResolver):
    def __init__(self, text: str) -> None:
        for base in _Loader.__bases__:
            base.__init__(self)  # type: ignore[misc]
        parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(text)
        self.check_event, self.peek_event = parser.check_event, parser.peek_event
        self.get_event = parser.get_event
        self.text, self.line, self.repeated = [*text.split("\n"), ""], 1, 0
        self.unused: dict[yaml.Node, str] = {}  # the anchors on text that no alias has named
        self.lines: dict[tuple[object, ...], int] = {}
        self.path: list[object] = []  # the key of each open node but the root, or None in a list
        self.sizes: dict[yaml.Node, tuple[int, int]] = {}  # with aliases written out: its values, its height

    def load(self) -> Any:
        data = self.get_data()
        while self.check_node():
            if self.get_data() is not None:  # a '---' on the last line does no harm
                raise SchemaError("the file holds several YAML documents.", "Keep one.")
        for node, anchor in self.unused.items():
            raise LineError(node.start_mark.line + 1, f"'&{anchor}' is read as an anchor.", yaml_slips.QUOTE)
        return data

    def compose_node(self, parent: Any, index: Any) -> Any:
        """`index` is a place in a list, the key of a value, or None for a key."""
        event = self.peek_event()
        self.line = event.start_mark.line + 1
        if parent:
            self.path.append(index.value if isinstance(index, yaml.Node) else None)
        node = self._alias(event) if isinstance(event, yaml.AliasEvent) else self._new(event, parent, index)
        if len(self.path) + self.sizes[node][1] > limits.MAX_DEPTH:
            raise SchemaError(*limits.TOO_DEEP)
        if parent and index is None and not isinstance(node, yaml.ScalarNode):
            raise SchemaError("a key is a list or a mapping.", "Put it in quotes.")
        # The finished schema is checked too. This spares parsing the rest of a huge file.
        if parent and len(parent.value) == limits.MAX_OPTIONS and len(self.path) > FIELD_DEPTH:
            cause = f"there are more than {limits.MAX_OPTIONS:,} options{under(self.path)}."
            raise SchemaError(cause, "Split them into several questions.")
        del self.path[-1:]
        return node

    def _alias(self, event: Any) -> Any:
        if (node := self.anchors.get(self.get_event().anchor)) is None:
            raise SchemaError(f"the alias *{event.anchor} has no anchor.", "Define it, or put it in quotes.")
        if node not in self.sizes:
            raise SchemaError(*limits.TOO_DEEP)
        self.unused.pop(node, None)
        self.repeated += self.sizes[node][0]
        if self.repeated > limits.MAX_REPEATED:
            raise SchemaError(*limits.TOO_REPEATED)
        return node

    def _new(self, event: Any, parent: Any, index: Any) -> Any:
        if event.tag not in (None, _TAG + _TAGS[type(event)]):
            raise SchemaError(f"{show(event.tag)} is read as a YAML tag.", "Put the text in quotes.")
        if len(self.path) > limits.MAX_DEPTH:
            raise SchemaError(*limits.TOO_DEEP)
        self.anchors.pop(event.anchor, None)  # YAML lets an anchor be defined again
        node: Any = super().compose_node(parent, index)
        if isinstance(node, yaml.ScalarNode):
            key = index.value if isinstance(index, yaml.Node) else None
            yaml_slips.check_scalar(node, self.text, key, in_list=isinstance(index, int))
            if event.anchor:
                self.unused[node] = event.anchor
            if not (event.tag or event.style):
                node.tag = _TAG + "merge" if node.value == "<<" and parent and index is None else node.tag
                node.value = self._plain(node.value, in_list=isinstance(index, int))
            self.sizes[node] = limits.weight(node.value), 0
            return node
        if isinstance(node, yaml.MappingNode):
            self._check_keys(node)
        yaml_slips.check_collection(node, self.text, self.path)
        children = node.value if isinstance(node, yaml.SequenceNode) else [n for p in node.value for n in p]
        sizes, heights = zip((1, 0), *(self.sizes[child] for child in children), strict=True)
        self.sizes[node] = sum(sizes), 1 + max(heights)
        return node

    def _plain(self, text: str, in_list: bool) -> object:
        if text == "" and in_list:
            raise SchemaError(
                f"a list item is empty{under(self.path)}.", "Remove it, or put its text in quotes."
            )
        if not _JSON_NUMBER.fullmatch(text):
            return _CONSTANTS.get(text, text)
        number = json.loads(text) if len(text) <= 1001 else None
        if json.dumps(number) != text:
            raise SchemaError(
                f"{show(text)}{under(self.path)} would change if read as a number.",
                f"Put it in quotes to keep it as text{'' if number is None else f', or write {number}'}.",
            )
        return number

    def _check_keys(self, mapping: Any) -> None:
        seen = set()
        for key, value in mapping.value:
            self.line = key.start_mark.line + 1
            if key.value in seen:
                raise SchemaError(*repeated_key(key.value, self.path))
            if key.tag == _TAG + "merge" and isinstance(value, yaml.ScalarNode):
                raise SchemaError("'<<' merges mappings only.", "Put it in quotes if it is an option.")
            seen.add(key.value)
            if len(self.path) < FIELD_DEPTH:
                self.lines[*self.path, key.value] = self.line
