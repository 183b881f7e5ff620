"""Guesses which column of a table holds its text."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sayso.messages import show_all, with_setting
from sayso.tables.table import Table, TableError

# Names are compared in lower case and without accents.
_TEXT = re.compile(r"(text|texte|texto|testo|tekst|teksti|szoveg|текст)s?")
_KIND_OF_TEXT = re.compile(
    r"(text|message|msg|body|review|comment|content|description|feedback|complaint|tweet|post|sentence|utterance"
    r"|question|query|prompt|document|transcript|abstract|narrative|verbatim|opinion"  # English
    r"|nachricht|kommentar|inhalt|beschreibung|bewertung|rezension|anfrage|frage|beschwerde"  # German
    r"|texte|commentaire|contenu|avis|corps"  # French
    r"|texto|mensaje|comentario|contenido|descripcion|resena|cuerpo|pregunta"  # Spanish
    r"|mensagem|conteudo|descricao|avaliacao|corpo|pergunta"  # Portuguese
    r"|testo|messaggio|commento|contenuto|descrizione|recensione|domanda"  # Italian
    r"|tekst|bericht|inhoud|beschrijving|omschrijving|recensie|vraag"  # Dutch
    r"|meddelande|besked|melding|beskrivning|beskrivelse|innehall|indhold|innhold|recension|anmeldelse"  # Nordic
    r"|teksti|viesti|kommentti|kuvaus|szoveg|uzenet|wiadomosc|tresc|komentarz|opis|opinia|zprava|popis"
    r"|текст|сообщение|отзыв|комментарии|описание)(s|e|en|n)?"
)
_COMPOUND = re.compile(r".+(?<![ck]on)(?<!pre)(text|tekst|nachricht|kommentar|beschreibung|beschrijving)")
_ID = re.compile(r"id|uuid|guid|key|url|uri|no|nr|number")
_OF = ("of", "de", "du", "des", "del", "della", "di", "do", "da", "der", "van")
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_WORD = re.compile(r"[^\W\d_]{2}")
_CODE = re.compile(r"(?=.*[\d@/_])[!-~]+")  # an id, a date, an address or a path
_SENTENCE_WORDS = 3


@dataclass(frozen=True)
class _TextProfile:
    """What a column's name and first cells say of it."""

    position: int
    name_rank: int  # 2 is called the text, 1 is called a kind of text, 0 is neither, -1 is called an id
    filled: int
    distinct: int
    words: float  # in a filled cell, on average

    @property
    def is_constant(self) -> bool:
        return self.distinct == 1 < self.filled

    def is_outdone_by(self, other: "_TextProfile") -> bool:
        """Whether this may be a category or an occasional remark, and the other the text."""
        sparse = 2 * self.filled < other.filled
        repeats = 2 * self.distinct <= self.filled and other.distinct > self.distinct
        if self.is_constant or self.words < 0.5:
            return other.words >= 0.5
        if self.name_rank:
            label = self.words < 1.5 or (repeats and self.words < _SENTENCE_WORDS)
            return other.words >= _SENTENCE_WORDS and (sparse or label)
        return (sparse and other.words > 1 and other.distinct > self.distinct) or (
            repeats and other.words > 1
        )


def guess_text_column(table: Table, sample: Mapping[int, Sequence[str]]) -> int:
    """Its position, or an error if there is doubt. `sample` has the first cells of each column that may be it."""
    if not sample:
        raise TableError(
            f"{table.name} has no column left for the state.",
            with_setting("Add one with the text, or pass {}.", "column=", "--column"),
        )
    profiles = [_profile(position, table.columns[position], cells) for position, cells in sample.items()]
    if len(table.columns) == 1:
        return profiles[0].position
    unseen = not any(profile.filled for profile in profiles)
    worded = [p for p in profiles if p.name_rank >= 0 and (unseen or p.words >= 0.5)]
    varied = [p for p in worded if not p.is_constant]
    # A text may be a code, or be sent many times over, so one that is named like a text beats mere categories.
    if not any(p.name_rank or p.words >= _SENTENCE_WORDS for p in varied):
        varied += [p for p in profiles if p.name_rank > 0 and p.filled and (p.is_constant or p.words < 0.5)]
    rank = max((p.name_rank for p in varied), default=0)
    best = [p for p in varied if (p.name_rank == rank if rank else p.words >= _SENTENCE_WORDS)] or varied
    if len(best) == 1 and rank < 2:
        best += [p for p in varied if p is not best[0] and best[0].is_outdone_by(p)]
    if len(best) == 1:
        return best[0].position
    names = show_all([table.columns[position] for position in sorted(p.position for p in best or profiles)])
    cause = (
        f"The text in {table.name} could be in any of {names}."
        if best
        else f"No column of {table.name} looks like a text ({names})."
    )
    raise TableError(cause, with_setting("Pass {} to choose.", "column=", "--column"))


def _profile(position: int, name: str, cells: Sequence[str]) -> _TextProfile:
    filled = [cell for cell in cells if cell]
    words = sum(_word_count(cell[:1000]) for cell in filled) / max(len(filled), 1)
    rank = _name_rank(name)
    rank = max(rank, 0) if words >= _SENTENCE_WORDS else rank  # no id is a sentence
    return _TextProfile(position, rank, len(filled), len(set(filled)), words)


def _word_count(text: str) -> float:
    if _CODE.fullmatch(text):
        return 0
    words = [word for word in text.split() if _WORD.search(word)]
    if 2 < len(words) < 7 and sum(word.istitle() for word in words) > 0.7 * len(words):
        return 2  # a name, however long, is no sentence
    count = len(words) + len(_UNSPACED_SCRIPT.findall(text)) / 2
    return count if any(map(str.isdigit, text)) else max(count, 0.5)  # a letter or an emoji is a text too


def _name_rank(name: str) -> int:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|\(.*\)", " ", name[:200])
    bare = "".join(
        c for c in unicodedata.normalize("NFKD", spaced.casefold()) if not unicodedata.combining(c)
    )
    words = re.findall(r"[^\W\d_]+", bare) or [""]
    # The noun that counts comes last in `review_text` and `message_id`, and first in `texte du message`.
    noun = words[0] if len(words) > 2 and words[1] in _OF else words[-1]
    if _TEXT.fullmatch(noun) and all(_KIND_OF_TEXT.fullmatch(word) for word in words if word not in _OF):
        return 2
    if _KIND_OF_TEXT.fullmatch(noun) or _COMPOUND.fullmatch(noun):
        return 1
    return -1 if _ID.fullmatch(noun) else 0
