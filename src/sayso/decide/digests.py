"""How a text is recognised again without being kept."""

import hashlib
import unicodedata

DIGEST_BYTES = 6


def folded(text: str) -> str:
    """Text without differences of case or spacing. Fits and encoders store digests of it, so it never changes."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def text_digest(text: str) -> bytes:
    """Copies of a text share it, in any case and spacing. Sorting by it shuffles texts, blind to their labels."""
    return hashlib.sha256(folded(text).encode(errors="surrogatepass")).digest()[:DIGEST_BYTES]
