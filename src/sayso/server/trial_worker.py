"""The child process that tries grammars. It is run as a script, and imports nothing of sayso's.

It reads a grammar from each line, and answers with an empty line. One that passes a limit kills it.
"""

import faulthandler
import json
import random
import signal
import sys
from contextlib import suppress

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

COMPILE_SECONDS = 2.0
STEP_SECONDS = 0.1  # the server holds the GIL for part of each step
MEMORY_BYTES = 256 << 20

_STEPS = 64
_BYTE_TOKENS = 256


def allow(seconds: float) -> None:
    """End the process after this much more CPU time, even inside Rust. 0 sets no limit."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)
    elif seconds:  # Windows has only the wall clock, which also counts other processes' time
        faulthandler.dump_traceback_later(2 * seconds + 1, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def walk(matcher: LLMatcher) -> None:
    """Write a random text, a byte at a time, since some grammars compile at once and stall when followed."""
    rng = random.Random(0)
    for _ in range(_STEPS):
        allow(STEP_SECONDS)
        if matcher.is_stopped():
            return
        matcher.compute_ff_bytes()
        mask = matcher.compute_bitmask()
        if not (allowed := [byte for byte in range(_BYTE_TOKENS) if mask[byte >> 3] >> (byte & 7) & 1]):
            return
        matcher.consume_token(rng.choice(allowed))


def main(vocabulary_size: str, parser_limits: str) -> None:
    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    # A grammar may name tokens by their ids, so there must be as many as the model has.
    tokenizer = LLTokenizer("byte", n_vocab=max(int(vocabulary_size), 2 * _BYTE_TOKENS))
    limits = LLParserLimits(**json.loads(parser_limits))
    print(flush=True)
    for line in sys.stdin:
        allow(COMPILE_SECONDS)
        walk(LLMatcher(tokenizer, line, log_level=0, limits=limits))
        allow(0)
        print(flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
