"""One reader for each kind of model. This is the only place above the runtime that asks which kind it has."""

from typing import Any

from sayso.checkpoint.bundle import Bundle
from sayso.decide.readers.bucketed import BucketedReader
from sayso.decide.readers.cues import CueReader
from sayso.decide.readers.marker import MarkerReader
from sayso.decide.readers.reader import Reader
from sayso.decide.readers.sentence import SentenceReader
from sayso.runtime.engine import Engine


def open_reader(engine: Engine, *, buckets: bool = True) -> Reader[Any]:
    """With `buckets=False`, an exported encoder lays out its inputs as its source does, or refuses them."""
    info, checkpoint = engine.runtime.info, engine.checkpoint
    if info.kind == "language":
        return CueReader(engine, engine.adapter)
    if info.kind == "scorer":
        from sayso.decide.readers.scorer import ScorerReader

        return ScorerReader(engine)
    encoder = MarkerReader if info.kind == "marker" else SentenceReader
    whole = encoder(engine, info.context)
    if buckets and isinstance(checkpoint, Bundle):
        return BucketedReader(checkpoint, encoder(engine, max(checkpoint.manifest.buckets)), whole)
    return whole
