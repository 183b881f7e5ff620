"""Whether a field's wording asks for what the text does not hold in so many words.

A word counts only where it says what is wanted: as a command, as the thing that is named, or as the manner. So
"Calculate the tax" and "A short summary" ask, and "The tax calculated on it" and "The summary's author" do not.
"""

import re

from sayso.schema.question_dicts import words


def _any(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?:{pattern})", re.IGNORECASE)


_OBJECT = r" (?:the|an?|it|its|this|these|their|his|her|all|each|how|what|why|whether|one)\b"
# A word that can be a noun too, as in "Draft number", is a command only before an object.
_TEXT_COMMANDS = _any(
    r"(?:summari[sz]e|paraphrase|rephrase|rewrite|reword|translate|explain|justify|suggest|propose|recommend|compose"
    r"|describe|generate|invent|classify|why|übersetze|begründe|résumez?|tradui[st]|traduisez|traduce|vertaal)\b"
    rf"|(?:write|draft){_OBJECT}"
)
_TEXT_HEADS = _any(
    r"(?:summary|summaries|synopsis|tl;?dr|gist|paraphrase|rewrite|translation|explanation|reasoning|rationale"
    r"|justification|suggestions?|sentiment|tone|classification|(?:short|brief) (?:description|title)|zusammenfassung"
    r"|übersetzung|begründung|résumé|traduction|traducción|traduzione|resumen|resumo|riassunto|samenvatting|vertaling)$"
    r"|(?:rewritten|translated|suggested)(?: \w+){1,2}$"
)
_MANNERS = _any(
    r"\b(?:own words|in (?:one|a|a single|a few|two|three) (?:short |brief )?sentences?|translated (?:in)?to"
    r"|summari[sz]ed|paraphrased|rephrased|reworded"
    r"|iso[ -]?(?:639|3166|4217)|(?:two|three|2|3)-letter|language (?:of|that|in which))\b"
)
_NUMBER_COMMANDS = _any(
    rf"(?:calculate|compute|guess|convert|work out|how (?:likely|sure))\b|(?:estimate|rate|count){_OBJECT}"
)
_NUMBER_HEADS = _any(r"(?:confidence|probability|likelihood|sentiment)(?: score| level)?$")
_AS_IT_STANDS = _any(
    r"\b(?:as (?:it is |it's )?(?:written|printed|stated|shown)|as it appears|verbatim|word for word)\b"
)
_CLAUSE = _any(r"(?:^|[.,;:!?(] ?| and | then )(?:please |briefly )?")
# What follows these only says which thing is meant.
_QUALIFIER = _any(
    r"[.,;:(]| (?:of|for|in|into|on|at|to|from|by|with|as|that|which|who|if|between|about|behind|why"
    r"|der|des|von|du|de|del|della|do|da|van)\b"
)


def asks_for_new_words(key: str, description: str, *, number: bool) -> bool:
    if _AS_IT_STANDS.search(description):
        return False
    commands, heads = (_NUMBER_COMMANDS, _NUMBER_HEADS) if number else (_TEXT_COMMANDS, _TEXT_HEADS)
    for said in (words(key), description.strip()):
        if any(commands.match(said, clause.end()) for clause in _CLAUSE.finditer(said)):
            return True
        named = _QUALIFIER.split(said, maxsplit=1)[0].strip()
        starts = (word.start() for word in re.finditer(r"\b\w", named))
        if any(heads.match(named, start) for start in starts):
            return True
    return not number and bool(_MANNERS.search(f"{words(key)}. {description}"))
