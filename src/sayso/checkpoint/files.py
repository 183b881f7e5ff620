"""What every checkpoint on disk shares: knowing its weight files again, and noticing damage."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from sayso.checkpoint.digests import file_digest
from sayso.checkpoint.interface import Checkpoint
from sayso.errors import SaysoError


@dataclass(frozen=True)
class FileCheckpoint(Checkpoint):
    path: Path
    """The folder that holds its files."""
    _verified: dict[str, str] = field(default_factory=dict, init=False, compare=False, repr=False)

    @property
    def sources(self) -> list[Path]:
        return [self.path]

    @property
    def fingerprint(self) -> str:
        if not self._verified:
            self.verify()  # so that damaged weights are not taken for another model's
        return self._sampled_digest

    @cached_property
    def _sampled_digest(self) -> str:
        """A hash of 256 samples of each weight file."""
        digest = hashlib.sha256()
        for path in self.weight_files:
            size = path.stat().st_size
            with path.open("rb") as file:
                for sample in range(256):
                    file.seek(size * sample // 256)
                    digest.update(file.read(4096))
        return digest.hexdigest()[:32]

    @property
    def digest(self) -> str | None:
        if not self._verified:
            self.verify()
        return hashlib.sha256(" ".join(self._verified.values()).encode()).hexdigest()

    def verify(self, *, afresh: bool = False) -> None:
        found = {name: file_digest(self.path / name, afresh=afresh) for name in self.verified_files}
        if self._verified and found != self._verified:
            raise SaysoError(f"{self.name} has been replaced since it was loaded.", "Load it again.")
        for name, digest in self.expected_digests.items():
            if found.get(name, digest) != digest:
                cause = f"{self.path / name} is damaged (its SHA-256 is not the one on record)."
                raise SaysoError(cause, self.repair)
        _ = self._sampled_digest  # it is taken now, since the files may be replaced while the model runs
        self._verified.update(found)

    @property
    def verified_files(self) -> list[str]:
        return [path.name for path in self.weight_files]

    @property
    def expected_digests(self) -> Mapping[str, str]:
        """Each file's SHA-256, where there is a record of it."""
        return {}
