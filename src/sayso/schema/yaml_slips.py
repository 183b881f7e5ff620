"""Text that is valid YAML, but that YAML would not read as it was typed."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import yaml

from sayso.messages import show
from sayso.schema.errors import LineError

QUOTE = "Put the text in straight quotes."
ODD_SPACE = "[\xa0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]"
ODD_SPACE_FAULT = (
    "a non-breaking or invisible space is no space to YAML.",
    "Retype it, or put the text in quotes.",
)

_MISPLACED_SPACE = re.compile(f"^-?{ODD_SPACE}|:{ODD_SPACE}|{ODD_SPACE}$")
_CURLY = re.compile("[\u2018\u201c\u201d\u201e](?:[^\u2018\u2019\u201c\u201d]*|.*[\u2018\u2019\u201c\u201d])")
# A "#" may stand for "number" or "sharp" after such a word, or before such text.
_NUMBERED = re.compile(
    r"\b(a|the|their|your|account|case|confirmation|flight|id|invoice|item|order|part|phone|po|ref|reference|room"
    r"|routing|serial|ticket|tracking|(?-i:[CF]))$",
    re.I,
)
_GOES_ON = re.compile(r"\s*+(\d|of\b|(missing|wrong|invalid|incorrect|not found)?\s*$|.*\?\s*$)")
_SETTING = re.compile(r"true|false|null|-?[\d.]+", re.I)
_TEXT_KEYS = (None, "value", "label", "description", "instructions", "const", "title")
_FOLDED = 60  # programs fold only lines that are longer
_OPTION_KEYS = ("options", "choices", "levels")
_NAMING_KEYS = {"value", "label", "<<"}  # an option that is a mapping has one
_NOT_FIELDS = ("properties", "$defs", "definitions", "state")


def check_scalar(node: Any, lines: Sequence[str], key: object, in_list: bool) -> None:
    """`key` is the one whose value it is. Its own value is still text."""
    start, end, text = node.start_mark, node.end_mark, node.value
    if node.style in (">", "|"):
        header = lines[start.line][start.column :].split()[0]
        if not text.strip() or (in_list and any(map(str.isdigit, header))):
            raise _at(node, f"{show(header)} is read as the start of a block of text.")
        return
    joined = lines[start.line + 1 : end.line + 1] if not lines[start.line].endswith("\\") else []
    lacks_dash = joined and in_list and not node.style and len(lines[start.line]) < _FOLDED
    if lacks_dash or any(line.lstrip().startswith("- ") for line in joined):
        fix = "Line the items up, each after its own dash or comma, or put the text in quotes on one line."
        raise LineError(start.line + 2, f"this line would join the one before, as {show(text)}.", fix)
    if node.style:
        return
    if _MISPLACED_SPACE.search(text):
        raise _at(node, *ODD_SPACE_FAULT)
    if _CURLY.fullmatch(text):
        raise _at(node, f"the curly quotes of {show(text)} are no quotes to YAML.")
    _check_comment(node, lines, key)


def _check_comment(node: Any, lines: Sequence[str], key: object) -> None:
    end = node.end_mark
    gap, mark, comment = lines[end.line][end.column : end.column + 500].partition("#")
    is_setting = key in ("type", "ordered", "optional", "verbatim", "of") or (
        key not in _TEXT_KEYS and _SETTING.fullmatch(node.value)
    )
    if not mark or gap.strip() or is_setting or _is_comment(node.value, gap, comment):
        return
    if _reads_as_comment(comment):  # only the word before it is in doubt, so the items beside it decide
        line = lines[end.line]
        indent = line[: len(line) - len(line.lstrip())]
        beside = (other[:500] for other in lines[max(end.line - 1, 0) : end.line + 2])
        found = (re.fullmatch(r"(\s*+)(\S[^#'\"]*?)(\s)#(.*)", other) for other in beside)
        if any(m and m[1] == indent and _is_comment(m[2], m[3], m[4]) for m in found):
            return
    fix = "Put the text in quotes, or set a comment off with two spaces before the # and one after it."
    raise LineError(end.line + 1, f"{show(mark + comment)} would be dropped as a comment.", fix)


def _is_comment(text: str, gap: str, comment: str) -> bool:
    if gap != " " or text.endswith(("?", ".")):
        return not comment[:1].isdigit()
    return _reads_as_comment(comment) and not _NUMBERED.search(text[-20:])


def _reads_as_comment(comment: str) -> bool:
    return comment[:1] in (" ", "\t", "#") and not _GOES_ON.match(comment)


def check_collection(node: Any, lines: Sequence[str], path: Sequence[object]) -> None:
    is_list = isinstance(node, yaml.SequenceNode)
    if node.flow_style:
        _check_commas(node.value if is_list else [part for pair in node.value for part in pair], lines)
        if re.fullmatch(r"\s*#[^\[]*\]\s*", lines[node.end_mark.line][node.end_mark.column :][:500]):
            raise _at(node, "a bracket ends this list early, and a # hides the rest.")
        bare = [] if is_list else [key for key, value in node.value if _lacks_colon(key, value, lines)]
        if 0 < len(bare) < len(node.value):
            raise _at(bare[0], f"the comma before {show(bare[0].value)} makes it an entry of its own.")
    if len(path) != 2 + (path[:1] == ["questions"]) or path[0] in _NOT_FIELDS:
        return
    if is_list and path[-1] in _OPTION_KEYS:
        for item in node.value:
            if isinstance(item, yaml.SequenceNode):
                raise _at(item, "this option is read as a list.")
            if isinstance(item, yaml.MappingNode) and _NAMING_KEYS.isdisjoint(k.value for k, _ in item.value):
                fix = f"{QUOTE} To describe options, write `name: description` lines with no dashes."
                raise _at(item, "this option is read as a mapping, and has no 'value' or 'label'.", fix)
    elif not is_list and path[-1] in (*_OPTION_KEYS, "criteria"):
        blocks = [
            v
            for k, v in node.value
            if isinstance(v, yaml.MappingNode) and not v.flow_style and k.value != "<<"
        ]
        for block in blocks:
            key, value = block.value[0]
            if value.value is None or (path[-1] != "criteria" and key.value != "description"):
                fix = "Line the options up. If it is a description, put it in quotes."
                raise _at(key, f"{show(key.value)} is indented under the option before it.", fix)


def _lacks_colon(key: Any, value: Any, lines: Sequence[str]) -> bool:
    end = key.end_mark
    after = lines[end.line][end.column : end.column + 80]
    return value.value is None and not after.lstrip().startswith(":")


def _check_commas(items: Sequence[Any], lines: Sequence[str]) -> None:
    """A comma between digits or within parentheses may be part of the text."""
    plain = [item for item in items if isinstance(item, yaml.ScalarNode) and not item.style]
    pairs = list(pairwise(plain))
    tight = [
        (a, b)
        for a, b in pairs
        if (a.end_mark.line, a.end_mark.column + 1) == (b.start_mark.line, b.start_mark.column)
    ]
    numbers = len(tight) == len(pairs) and all(type(item.value) in (int, float) for item in plain)  # [1,2,3]
    for before, after in () if numbers else tight:
        line, comma = lines[before.end_mark.line], before.end_mark.column
        if re.fullmatch(r"\d,\d", line[comma - 1 : comma + 2]):
            cause = f"the comma in {show(f'{before.value},{after.value}')} would split it in two."
            raise _at(before, cause, f"{QUOTE} Between items, put a space after the comma.")
    depths = [str(item.value).count("(") - str(item.value).count(")") for item in plain]
    opened = next((index for index, depth in enumerate(depths) if depth > 0), len(plain))
    if min(depths[opened:], default=0) < 0:
        raise _at(plain[opened], f"the comma after {show(plain[opened].value)} would split it in two.")


def _at(node: Any, cause: str, fix: str = QUOTE) -> LineError:
    return LineError(node.start_mark.line + 1, cause, fix)
