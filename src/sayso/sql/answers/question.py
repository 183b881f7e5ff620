"""The words of a question, for comparing with a schema and with a query. Its cues are English."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile

from sayso.sql.answers.values import STOP_WORDS, ValueMatch, name_words, words

_LITERAL = re.compile(r"""\d+|(?<=[a-z,] )[A-Z]\w*|(?<!\w)['"‘“][^'"’”]+""")
_ASKING = re.compile(
    r"many|much|find|give|get|return|tell|count|average|mean|sum|m(?:ax|in)\w*|\w+est|most|least|more|less|over|under|"
    r"above|below|before|after|between|top|first|last|distinct|different|unique|whose|where|when|did|doe|our|we|you|it?s"
)
_STATE = re.compile(r"(?:liv|resid|bas|locat|situat|stay|com|work)(?:e|ed|ing)?|born|came|found")
_VERB = re.compile(
    r"\w{3,}(?:ed|ing)|bought|buy|sold|sell|paid|pay|spent|spend|shop|ate|eat|flew|fly|won|took"
)
_PLACE = re.compile(r"\b([a-z]+) (?:in|at|from) (?:the )?(?=\W?(\w+))")
_TIME = (
    r"\d{4}|(?:year|quarter|month|week|day|hour|minute)(?:s|ly)?|daily|annual\w*|week(?:day|end)s?|\w+day|tomorrow|"
    r"now|ago|recent\w*|current\w*|overdue|expired|how (?:long|old)|duration|[qh][1-4]|jan(?:uary)?|feb(?:ruary)?|"
    r"mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_ENGLISH = "the|of|and|are|how|what|which|who|when|where|each|by|with|list|show"


class Question:
    def __init__(self, text: str, notes: str, matches: list[ValueMatch]) -> None:
        """`matches` are the stored values that it mentions."""
        self.text, self.notes, self.matches = text, notes, matches
        self.words = words(text)

    @cached_property
    def stems(self) -> set[str]:
        """With each two words joined too, for names such as firstname."""
        pairs = (a + b for a, b in zip(self.words, self.words[1:], strict=False))
        return {stem(word) for word in self.words} | set(pairs)

    def words_in(self, name: str) -> set[str]:
        """The stems of the name's words that the question has."""
        return {
            s for word in name_words(name) if word not in STOP_WORDS and {s := stem(word), word} & self.stems
        }

    def share_of(self, name: str) -> float:
        """How many of the name's words the question has, from 0 to 1."""
        own = name_words(name)
        return sum(not self.stems.isdisjoint((word, stem(word))) for word in own) / max(len(own), 1)

    def mentions(self, names: Iterable[str]) -> bool:
        """Whether it has a word of one of these names, or a stored value."""
        return bool(self.matches) or any(map(self.words_in, names))

    def has_stray_word(self, names: Iterable[str]) -> bool:
        """Whether a word is no name, value or common word, and does not just lead up to one.

        In "live in Lisbon" it does. In "bought in Lisbon" it tells of something that happened there.
        """
        named = {stem(word) for name in names for word in name_words(name)}
        values = {word for match in self.matches for word in words(match.value)}
        values |= {*words(" ".join(_LITERAL.findall(self.text)))}
        own = [w for w in self.words if w in values or not (w in STOP_WORDS or _ASKING.fullmatch(w))]
        placed = (words(f"{verb} {place}") for verb, place in _PLACE.findall(self.text))
        events = {verb for verb, *place in placed if _is_event(verb) and values.issuperset(place)}
        return any(
            word not in values
            and stem(word) not in named
            and not (led in values and word not in self._counted and word not in events)
            for word, led in zip(own, [*own[1:], ""], strict=True)
        )

    @property
    def _counted(self) -> tuple[str, ...]:
        return words(" ".join(re.findall(r"(?:how many|number of|count(?: the)?) (\w+)", self.text.lower())))

    def says(self, pattern: str) -> bool:
        return re.search(rf"\b(?:{pattern})\b", self.text, re.IGNORECASE) is not None

    @property
    def subject(self) -> list[str]:
        """The words after "how many" or "which", up to the next common one."""
        found = re.search(r"\b(?:how many|which|what is the|what are the) ([a-z ]+)", self.text.lower())
        return list(takewhile(lambda word: word not in STOP_WORDS, found[1].split() if found else ()))

    @property
    def topics(self) -> list[list[str]]:
        """What it asks for and what it ranks by: supplier and rating, in "which supplier has the best rating"."""
        ranked = re.findall(r"\bthe (?:best|worst|highest|lowest|top) ([a-z ]+)", self.text.lower())
        phrases = [self.subject, *(takewhile(lambda w: w not in STOP_WORDS, own.split()) for own in ranked)]
        found = ([word for word in phrase if not _ASKING.fullmatch(word)] for phrase in phrases)
        return [own for own in found if own and not re.fullmatch(_TIME, own[0])]  # days need no column

    @property
    def for_each(self) -> bool:
        return self.says("each|every|per")

    @property
    def may_concern_time(self) -> bool:
        """A question in another language always may."""
        return not self.says(_ENGLISH) or bool(
            re.search(rf"(?i)\b(?:{_TIME})\b", f"{self.text} {self.notes}")
        )

    @property
    def wants_order(self) -> bool:
        return self.says(
            r"(?:in|\w+ing|reverse) order|order(?:ed)? (?:by|of)|sort\w*|\w+est|alphabet\w*|rank\w*"
        )


def _is_event(word: str) -> bool:
    return _VERB.fullmatch(word) is not None and not _STATE.fullmatch(word)


def stem(word: str) -> str:
    """Enough to match director with directed, and cities with city."""
    return re.sub(r"(?<=\w{3})(?:ing|ion|ed|ie|er|or|e|y)$", "", word)[:7]
