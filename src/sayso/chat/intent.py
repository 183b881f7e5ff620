"""The rule that tells a question about a text from a request to compose something.

It goes by the words, so it costs no pass and is the same for every model. In doubt it says compose: writing is
slower, but extracting from a text that does not hold the answer is wrong.
"""

import re

from sayso.chat.conversation import Conversation
from sayso.schema.jsonschema.keywords import Node, descendants

_ENDS = 400  # characters. What a message asks for stands at its start or its end
_FEW_WORDS = 3  # so few, with no number, are a topic and not a text

_POLITE = (
    r"(?:(?:please|now|hi|hello|hey|ok|just|bitte|por favor|(?:can|could|would|will) you|help me(?: to)?|"
    r"i(?:'d| would)? (?:like|want|need) you to|let's|your (?:task|job) is to|you(?: will| should| must)?)[ ,]+)*"
)


def _opening(words: str) -> re.Pattern[str]:
    return re.compile(rf"\W*{_POLITE}(?:{words})\b", re.IGNORECASE)


# English, and the commonest of each in German, French, Spanish, Italian, Portuguese and Dutch.
_COMPOSES = _opening(
    "invent|make up|come up|think (?:of|up)|imagine|brainstorm|write(?! down)|rewrite|rephrase|paraphrase|draft|"
    "compose|translate|summari[sz]e|explain|define|describe|suggest|recommend|propose|plan|design|outline|continue|solve|"
    "calculate|compute|guide|pretend|act as|tell me (?:a|an|about)|"
    r"erfinde\w*|schreibe?|übersetze|erkläre?|invente[rz]?|écri(?:s|vez)|rédigez?|tradui(?:s|sez)|expliquez?|"
    "inventa|escrib[ea]|traduce|explica|scrivi|traduci|spiega|escrev[ae]|traduza|verzin|schrijf|vertaal"
)
_ASKS_ADVICE = _opening("how (?:do|can|should|to|would)|(?:what|which|where) (?:should|could|can)")
_WISH = _opening("an?|some|something")  # "A name for my boat", which is no sentence
# These may ask for either: "Create a record from this" or "Create a character".
_ASKS = _opening(
    "create|generate|make|produce|build|give|list|name|tell|show|provide|return|pick|choose|find|get|compare|"
    "i(?:'d| would)? (?:like|want|need) (?:an?|some)|"
    r"erstelle|gib|nenne|crée[rz]?|génère|donnez?|crea|genera|dame|dammi|crie|gere|maak|geef"
)
_READS = re.compile(
    r"\b(?:extra(?:ct|hier|i[st]|e|ia)\w*|estrai|pars(?:e|ing)|pull out|classif\w+|categori[sz]\w+|label|triage|"
    r"identify|detect|analy[sz]e|fill (?:in|out))\b",
    re.IGNORECASE,
)
_LABEL = re.compile(r"\S+[:：]")  # "Question:", or a message's name
_POINTS = re.compile(r"\b(?:this|these|following|below|above)\b|:$", re.IGNORECASE)
_NAMELESS = re.compile(r"answer|result|value|response|output|decision|verdict|label|flag|.", re.IGNORECASE)
_CONDITION = re.compile(r"\b(?:if|when|unless|only|always|never|means|otherwise)\b", re.IGNORECASE)
_BREAK = re.compile(r"(?<=[.?!:])\s+|(?<=[。？！：])|\n+")
_WORD = re.compile(r"[\u2e80-\u9fff]{1,2}|\w+")  # Chinese and Japanese have no spaces


def asks_about_text(conversation: Conversation) -> bool:
    said = [turn.text for turn in conversation.spoken if turn.role == "user"]
    instructions = _sentences(conversation.instructions)
    if not said or conversation.holds_answers:  # examples and corrections are there to be followed
        return False
    if any(map(_READS.search, instructions)):
        # Then the message is the text, whatever it says itself. But long instructions may hold the text.
        short = len(conversation.instructions) <= _ENDS
        return (short and not _READS.search(said[-1][:_ENDS])) or _gives_text(said[-1])
    return not any(map(_COMPOSES.match, instructions)) and _gives_text(said[0]) and _gives_text(said[-1])


def _gives_text(message: str) -> bool:
    if not (sentences := _sentences(message)):
        return False
    first, *rest = sentences
    while rest and _LABEL.fullmatch(first) and not (_COMPOSES.match(first) or _READS.search(first)):
        first, *rest = rest
    # A long text's last sentence is its own, unless it stands apart.
    last = sentences[-1] if len(message) <= _ENDS else message.rstrip().rpartition("\n\n")[2][:_ENDS]
    if _COMPOSES.match(first) or _COMPOSES.match(last) or _ASKS_ADVICE.match(first):
        return False
    more = any(not sentence.endswith(("?", "？")) for sentence in rest) or bool(re.search('["“«„]', first))
    if _READS.search(first):
        return more or bool(re.search(r"\d|\s[A-Z][a-z]", first))
    if _ASKS.match(first):
        return more and (len(message) > _ENDS or bool(_POINTS.search(first)))
    if first.endswith(("?", "？")):
        return more
    topic = len(_WORD.findall(message[:_ENDS])) <= _FEW_WORDS or (
        _WISH.match(first) and not rest and first[-1] != "."
    )
    return not topic or bool(re.search(r"\d", message))


def needs_the_request(instructions: str, schema: Node) -> bool:
    """A decision reads only its field's own words. They may not say what is asked, or by which rule.

    `schema` is normalised, with its references inlined.
    """
    parts = list(descendants(schema))
    words: set[str] = set()
    for name, part in (each for node in parts for each in node.get("properties", {}).items()):
        if isinstance(part, dict) and part.get("type") == "boolean":
            if _NAMELESS.fullmatch(name) and not part.get("description"):
                return True
            words.add(name)
    words |= {option for part in parts for option in part.get("enum", ()) if isinstance(option, str)}
    return not {word.lower() for word in words}.isdisjoint(_WORD.findall(rules(instructions).lower()))


def rules(instructions: str) -> str:
    """The sentences that say when to do something."""
    return " ".join(filter(_CONDITION.search, _BREAK.split(instructions)))


def _sentences(text: str) -> list[str]:
    ends = text if len(text) <= 2 * _ENDS else f"{text[:_ENDS]}\n{text[-_ENDS:]}"
    return [sentence.strip() for sentence in _BREAK.split(ends) if sentence.strip()]
