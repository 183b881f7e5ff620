"""Reads a state with an exported encoder, whose largest bucket may be smaller than its source's context."""

from collections.abc import Sequence

from sayso.checkpoint.bundle import Bundle
from sayso.decide.prompt import Branch
from sayso.decide.readers.encoder import EncoderReader
from sayso.decide.readers.reader import FieldGroup, Readings
from sayso.errors import ContextError
from sayso.messages import joined
from sayso.runtime.driver import Job


class BucketedReader(EncoderReader):
    """The largest bucket is its context: questions are split to fit in it, and a state is cut to it on request."""

    def __init__(self, bundle: Bundle, in_bucket: EncoderReader, as_source: EncoderReader) -> None:
        super().__init__(as_source.engine)
        self.traits = as_source.traits
        self._bundle, self._in_bucket, self._as_source = bundle, in_bucket, as_source

    def branch_tokens(self, branch: Branch) -> list[list[int]]:
        return self._as_source.branch_tokens(branch)

    def state_tokens(self, plans: Sequence[FieldGroup], text: str, truncate: bool) -> tuple[list[int], int]:
        return self._in_bucket.state_tokens(plans, text, truncate)

    def read(self, plans: Sequence[FieldGroup], text: str, truncate: bool = False) -> Job[Readings]:
        manifest = self._bundle.manifest
        try:
            return (yield from self._in_bucket.read(plans, text, truncate))
        except ContextError as error:
            if max(manifest.buckets) >= manifest.longest:
                raise
            refusal = error
        try:  # the runtime then says which bucket the input needs
            return (yield from self._as_source.read(plans, text, truncate))
        except ContextError:
            command = manifest.command(self._bundle.name, length=manifest.longest)
            fix = joined(refusal.fix, f" For the most room that this model has, run: {command}")
            raise ContextError(refusal.cause, fix) from None
