"""Small steps that the runtime tests share."""

from contextlib import contextmanager

import pytest

from sayso.backends.loader import open_runtime
from sayso.checkpoint.source import find_checkpoint
from sayso.errors import SaysoError
from sayso.runtime import Request, Tree


def opened(folder, name="auto", precision="fp32", device="cpu"):
    return open_runtime(find_checkpoint(folder), name, precision, device, threads=1)


def step(runtime, tokens, prefix=None):
    """Run a chain. Returns its last logits and the new prefix."""
    last = [len(tokens) - 1]
    (result,) = runtime.run([Request(Tree.chain(tokens), prefix, logits=last, keep=last)])
    return result.logits[0], result.prefixes[0]


@contextmanager
def refused(match):
    with pytest.raises(SaysoError, match=match) as caught:
        yield
    assert "\n" not in str(caught.value)
