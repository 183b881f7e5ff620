"""The numbers of a Word file's clauses, headings and lists. They are not in its text: Word counts them as it opens."""

import re
from xml.etree.ElementTree import Element

_NUMERALS = [(1000, "m"), (900, "cm"), (500, "d"), (400, "cd"), (100, "c"), (90, "xc"), (50, "l"), (40, "xl")]
_NUMERALS += [(10, "x"), (9, "ix"), (5, "v"), (4, "iv"), (1, "i")]


def setting(element: Element | None, path: str = ".", name: str = "val") -> str | None:
    """An attribute of the element at `path`, in any namespace."""
    found = None if element is None else element.find(re.sub(r"(\w+)", r"{*}\1", path))
    attributes = {} if found is None else found.attrib
    return next((value for key, value in attributes.items() if key.rpartition("}")[2] == name), None)


class Numbering:
    def __init__(self, definitions: list[Element]) -> None:
        """`definitions` are the children of the file's numbering and styles."""

        def by(tag: str, key: str) -> dict[str | None, Element]:
            return {setting(each, name=key): each for each in definitions if each.tag.endswith(f"}}{tag}")}

        self._lists, self._schemes = by("num", "numId"), by("abstractNum", "abstractNumId")
        self._styles = by("style", "styleId")
        self._counts: dict[str | None, dict[int, int]] = {}  # lists of one scheme count on from each other
        self._begun: set[tuple[Element, int]] = set()

    def label(self, paragraph: Element) -> str:
        """Such as "3.2 ". Ask once for each paragraph, in order."""
        own = self._lists.get(self._inherited(paragraph, "pPr/numPr/numId"))
        if own is None or paragraph.find("{*}pPr/{*}rPr/{*}del") is not None:
            return ""
        depth, scheme = int(self._inherited(paragraph, "pPr/numPr/ilvl") or 0), setting(own, "abstractNumId")
        levels = _levels(self._schemes.get(scheme), "{*}lvl") | _levels(own, "*/{*}lvl")
        restart = setting(_levels(own, "{*}lvlOverride").get(depth), "startOverride")
        counts = {above: count for above, count in self._counts.get(scheme, {}).items() if above <= depth}
        if restart and (own, depth) not in self._begun:
            counts[depth] = int(restart) - 1
        for each in range(min(depth, len(levels)) + 1):
            counts.setdefault(each, int(setting(levels.get(each), "start") or 0) - (each == depth))
        counts[depth] = counts.get(depth, 0) + 1
        self._counts[scheme] = counts
        self._begun.add((own, depth))
        if (level := levels.get(depth)) is None or setting(level, "numFmt") == "bullet":
            return "" if level is None else "- "

        def spelled(place: re.Match[str]) -> str:
            each, legal = int(place[1]) - 1, level.find("{*}isLgl") is not None
            return _spelled(counts.get(each, 1), "" if legal else setting(levels.get(each), "numFmt") or "")

        label = re.sub(r"%(\d)", spelled, setting(level, "lvlText") or "")
        return label and f"{label} "

    def _inherited(self, paragraph: Element, path: str) -> str | None:
        """The paragraph's own setting, or else its style's."""
        found, name, seen = setting(paragraph, path), setting(paragraph, "pPr/pStyle"), set()
        while found is None and name in self._styles and name not in seen:
            seen.add(name)
            found, name = setting(self._styles[name], path), setting(self._styles[name], "basedOn")
        return found


def _levels(holder: Element | None, path: str) -> dict[int, Element]:
    found = [] if holder is None else holder.findall(path)
    return {int(setting(level, name="ilvl") or 0): level for level in found}


def _spelled(number: int, style: str) -> str:
    text = {"none": "", "decimalZero": f"{number:02}"}.get(style, str(number))
    if style.endswith("Letter"):
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif style.endswith("Roman"):
        text = ""
        for size, numeral in _NUMERALS:
            text, number = text + numeral * (number // size), number % size
    return text.upper() if style.startswith("upper") else text
