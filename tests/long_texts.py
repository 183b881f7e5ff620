"""Long texts, and a decider whose answers about a window are known."""

import math
import random
import zlib

from sayso import YesNo
from sayso.decide.answers import Answer, Decision, Timing
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.windows import decide
from sayso.runtime.driver import Usage
from sayso.schema import Schema

WORDS = ["the", "order", "was", "late", "café", "🙂", "twice.", "app,", "start\n", "parcel.\n\n"]


def other_text(words, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


class Keywords(Decider):
    """A question's last word is its keyword, and so is each option. Without one it leans on chance."""

    def __init__(self, model, noise=lambda rng: rng.gauss(-3, 0.5), most_words=math.inf):
        super().__init__(model.jobs.engine)
        self.noise, self.most_words, self.texts = noise, most_words, []

    def job(self, text, schema, settings):
        yield []
        self.texts.append(text)
        rng, answers = random.Random(zlib.crc32(text.encode())), {}
        for name, question in schema.items():
            if isinstance(question, YesNo):
                seen = question.instructions.split()[-1].strip('?"') in text
                yes = 2.0 if len(text.split()) <= self.most_words else -1.0
                logits = {False: 0.0, True: yes if seen else self.noise(rng)}
            else:
                usual = {"not given": 3, "billing": 2, "calm": 2}
                logits = {o.value: 9 if o.shown in text else usual.get(o.shown, 0) for o in question.options}
            total = sum(map(math.exp, logits.values()))
            answers[name] = Answer(
                max(logits, key=logits.get), {v: math.exp(x) / total for v, x in logits.items()}
            )
        return Decision(answers, Timing(0, 0, 0, 0), Usage(1))

    def __call__(self, state, schema, **settings):
        return self.engine.finish(decide(self, state, Schema(schema), DecideSettings(**settings)))
