"""What a fit knows of its examples' texts: which they were, and what they were like. It holds none of them."""

import hashlib
import unicodedata
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Floats, Scores

DIGEST_BYTES = 6


def folded(text: str) -> str:
    """Text without differences of case or spacing. Fits and encoders store digests of it, so it never changes."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def text_digest(text: str) -> bytes:
    """Copies of a text share it, in any case and spacing."""
    return hashlib.sha256(folded(text).encode(errors="surrogatepass")).digest()[:DIGEST_BYTES]


@dataclass(frozen=True, eq=False)
class Familiarity:
    """The directions in which the examples vary. A state is unfamiliar if too much of it lies outside them."""

    layer: int  # whose hidden states are averaged over a state's tokens
    centre: Floats  # [width]
    directions: Floats  # [rank, width]: orthogonal, and at most 1 long
    limit: float = np.inf  # the greatest distance that is familiar

    def distances(self, means: Floats) -> Scores:
        """[rows, width] -> [rows]"""
        offsets = signs(means) - self.centre
        # einsum, since BLAS would wake a second pool of threads to spin beside the runtime's.
        along = np.einsum("rw,dw->rd", offsets, self.directions)
        return np.asarray(np.square(offsets).sum(axis=1) - np.square(along).sum(axis=1), np.float64)


def signs(means: Floats) -> Floats:
    """Unit rows that keep only each feature's sign, so that neither a few huge features nor a text's length rule."""
    return np.where(means > 0, 1, -1).astype(np.float32) / np.float32(np.sqrt(means.shape[1]))
