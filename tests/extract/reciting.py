"""A model that completes each key of a JSON object as a test tells it to."""

import math
import re

import sayso
from tests.scripted import scripted


def reciting(folder, wishes, **info):
    """`wishes` maps the end of a cue, such as '"age":', to the JSON that follows, or to {JSON: its probability}.

    Where several cues match, the longest counts.
    """
    vocabulary = sayso.Vocabulary.of(folder)

    def prefer(tokens):
        answer = b"".join(vocabulary.pieces[token] for token in tokens[-400:]).rpartition(b"assistant\n")[2]
        for cue in sorted(wishes, key=len, reverse=True):
            if found := re.search(re.escape(cue.encode()) + b"(.*)", answer, re.DOTALL):
                wanted = wishes[cue] if isinstance(wishes[cue], dict) else {wishes[cue]: 1}
                odds = {}
                for text, p in wanted.items():
                    whole = f" {text}}}".encode()
                    rest = whole[len(found[1]) :] if whole.startswith(found[1]) else b""
                    for token in vocabulary.grammars._tokens(rest)[:1] if rest else ():
                        odds[token] = odds.get(token, 0) + p
                return {token: math.log(p) for token, p in odds.items()}
        return {}

    return scripted(folder, prefer, **info)


def obj(optional=(), **properties):
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}


def text(most=12, **keywords):
    return {"type": "string", "maxLength": most, **keywords}


BOOLEAN = {"type": "boolean"}
