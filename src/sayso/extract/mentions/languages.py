"""A text's language, as far as its commonest words tell. It decides how numbers and dates are read."""

import re
from collections import Counter

_COMMON_WORDS = {
    "en": "the and of to is was for with you my it this that have on at please from are we i",
    "de": "der das und ist nicht ich mit für von ein eine wir sie bitte habe zu den dem bis vom auf rechnung betrag",
    "fr": "le les et est je pour une du nous vous pas avec dans sur au ai des merci été facture montant",
    "es": "el los las y es por para con una del que mi gracias hemos está factura fecha importe",
    "it": "il gli e è per con una che di non sono ho della grazie fattura totale importo",
    "pt": "os o é para com uma não em foi meu obrigado você dos fatura",
    "nl": "het een en ik van niet voor op wij zijn heb graag factuur totaal bedrag",
    "da": "og er jeg ikke til på af det har vi tak",
}
_LANGUAGES = {language: frozenset(words.split()) for language, words in _COMMON_WORDS.items()}


def guess_language(text: str) -> str | None:
    """None if fewer than two different words tell."""
    words = set(re.findall(r"(?<!\S)[^\W\d]+(?![^\s.,!?])", text.lower()))
    ((language, count),) = Counter({key: len(words & own) for key, own in _LANGUAGES.items()}).most_common(1)
    return language if count > 1 else None
