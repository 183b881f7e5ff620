"""A model that completes each key of a JSON object as a test tells it to, and answers the questions about it."""

import json
import math
import re

import sayso
from sayso.decide.adapter.untrained import NAME_WEIGHT
from tests.scripted import scripted


def reciting(folder, wishes, **info):
    """`wishes` maps the end of a cue, such as '"age":', to the JSON that follows, or to {JSON: its probability}.

    Where several cues match, the longest counts. A question gets the wish of the key that it names, unless there is
    one for its whole text. The text gives a field unless its wish is null or [].
    """
    vocabulary = sayso.Vocabulary.of(folder)
    wishes = {cue: wish if isinstance(wish, dict) else {wish: 1} for cue, wish in wishes.items()}
    by_words = {cue.strip('":').replace("_", " ").lower(): wish for cue, wish in wishes.items()}

    def onward(wanted, written, weight=1):
        odds = {}
        for text, p in wanted.items():
            rest = text.encode()[len(written) :] if text.encode().startswith(written) else b""
            for token in vocabulary.grammars._tokens(rest)[:1] if rest and p else ():
                odds[token] = odds.get(token, 0) + p
        return {token: math.log(p) / weight for token, p in odds.items()}

    def answers(question, written):
        tag = re.search('Does "(.*)" apply', question)
        name = tag[1] if tag else re.split(r"[:.?] ", question.partition(" (")[0])[-1]
        wish = wishes.get(question) or by_words.get(name.lower(), {})
        if question.startswith("Does the text give this?") and question not in wishes:
            no = wish.get("null", 0) + wish.get("[]", 0)
            wish = {"true": 1 - no, "false": no}
        names = {"true": "yes", "false": "no", "null": "not given"}
        spelled = {names.get(text) or text.strip('"').replace("_", " "): p for text, p in wish.items()}
        weight = 1 if spelled.keys() <= {"yes", "no"} else NAME_WEIGHT
        return onward({f" {text}\n": p for text, p in spelled.items()}, written, weight)

    def prefer(tokens):
        asked = b"".join(vocabulary.pieces[token] for token in tokens[-900:]).rpartition(b"\nQuestion: ")[2]
        question, _, answer = asked.partition(b"\nAnswer:")
        if not answer.startswith(b" {"):
            return answers(question.decode(errors="replace"), answer)
        for cue in sorted(wishes, key=len, reverse=True):
            if found := re.search(re.escape(cue.encode()) + b"(.*)", answer, re.DOTALL):
                # A number is pointed at in quotes, and written without.
                quoted = {json.dumps(t): p for t, p in wishes[cue].items() if re.fullmatch(r"[-\d.]+", t)}
                return onward({f" {text}}}": p for text, p in (wishes[cue] | quoted).items()}, found[1])
        return {}

    return scripted(folder, prefer, **info)


def obj(optional=(), **properties):
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}


def text(most=12, **keywords):
    return {"type": "string", "maxLength": most, **keywords}


BOOLEAN = {"type": "boolean"}
WRITTEN = {"x-verbatim": False}
