"""Finds a model in the Hugging Face cache, which other tools fill and change too. Nothing here connects."""

import json
import os
import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from sayso.checkpoint.encoder import is_encoder
from sayso.checkpoint.folder import MARKERS, FolderCheckpoint
from sayso.errors import SaysoError

T = TypeVar("T")

COMMIT = re.compile(r"[0-9a-f]{40}")
_SHA_256 = re.compile(r"[0-9a-f]{64}")
# Earlier releases of transformers neither write chat_template.jinja nor ask for it.
_TEMPLATE_FILES_SINCE = (4, 47)


@dataclass(frozen=True)
class HubSnapshot(FolderCheckpoint):
    """One commit's folder: CACHE/models--OWNER--NAME/snapshots/COMMIT."""

    @cached_property
    def listing(self) -> dict[str, dict[str, Any]] | None:
        """The commit's files with their digests, if the hub's client has kept the list."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads((self.path.parents[1] / "trees" / f"{self.path.name}.json").read_bytes())
            return {name: dict(entry) for name, entry in stored["files"].items()}
        return None

    @property
    def files(self) -> list[str]:
        """The commit's files, or with no listing those that are here."""
        here = (path.relative_to(self.path).as_posix() for path in self.path.rglob("*") if path.is_file())
        return list(self.listing or here)

    def has(self, file: str) -> bool:
        """Whether the commit has it, though it may not be here yet."""
        return file in (self.listing or ()) or super().has(file)

    def if_complete(self) -> Self | None:
        try:
            return None if self.missing or self.unfetched else self
        except SaysoError as error:
            raise SaysoError(error.cause, self.repair) from error

    @property
    def unfetched(self) -> list[str]:
        """The files that would change its answers, that the hub has or may have, and that are not here."""
        if self.listing is not None:
            possible = [*self._usual_settings(), "chat_template.jinja", MARKERS]
            if self.chat_template is None:
                possible.append("chat_template.json")
            wanted = [name for name in self.listing if name in possible]
        elif (self.path / ".gitattributes").is_file():  # only a download of every file brings this one
            wanted = []
        else:  # a tool that fetches file by file notes the ones that it did not find
            absent = self.path.parents[1] / ".no_exist" / self.path.name
            wanted = [name for name in self._usual_settings() if not (absent / name).is_file()]
        return [name for name in wanted if not (self.path / name).is_file()]

    def _usual_settings(self) -> list[str]:
        """The optional files that would change its answers."""
        if self.is_lora:
            return ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
        if is_encoder(self):
            return ["tokenizer_config.json"]
        usual = ["tokenizer_config.json", "generation_config.json"]
        saved_by = tuple(map(int, re.findall(r"\d{1,4}", str(self.config.get("transformers_version")))))
        older = () < saved_by < _TEMPLATE_FILES_SINCE
        if self.chat_template is None and not (older or self.config.get("is_encoder_decoder")):
            usual.append("chat_template.jinja")
        if "eos_token" not in self.tokenizer_config:
            usual.append("special_tokens_map.json")
        return usual

    @property
    def expected_digests(self) -> Mapping[str, str]:
        return {name: digest for name in self.verified_files if (digest := self.hub_digest(name))}

    def hub_digest(self, file: str) -> str | None:
        """A large file's SHA-256: from the listing, which a copied cache keeps, or else from its blob's name.

        The listing of a gated model has asterisks instead, if it was fetched without access.
        """
        listed = str((self.listing or {}).get(file, {}).get("lfs_sha256"))
        link = path.readlink().as_posix() if (path := self.path / file).is_symlink() else ""
        return next(filter(_SHA_256.fullmatch, (listed, link.rpartition("/blobs/")[2])), None)

    @property
    def repair(self) -> str:
        return self.pull_command()

    def pull_command(self, tag: str = "") -> str:
        name = self.path.parents[1].name.removeprefix("models--").replace("--", "/") + tag
        return f"Repair it with: sayso pull {shlex.quote(name)} --revision {self.path.name}"


def is_snapshot(folder: Path) -> bool:
    return folder.parent.name == "snapshots" and folder.parents[1].name.startswith("models--")


def find_cached(name: str, revision: str | None, if_complete: Callable[[HubSnapshot], T | None]) -> T | None:
    """The revision, if it is all here. With none given: main, or else the newest commit that is all here.

    `if_complete` gives the model that is wanted of a commit, if that is all here.
    """
    if (named := _named_snapshot(name, revision)) is None:
        return None
    if found := if_complete(named):
        return found
    if revision is not None:
        return None
    # Another tool has moved main on, and fetched only what it needed.
    repository = named.path.parents[1]
    with suppress(OSError, ValueError):
        branches = {ref.read_text().strip() for ref in (repository / "refs").rglob("*") if ref.is_file()}
        for folder in sorted(named.path.parent.iterdir(), key=os.path.getmtime, reverse=True):
            older = HubSnapshot(name, folder, revision=folder.name)
            if folder.name not in branches and (found := if_complete(older)):
                return found
    return None


def find_unfinished(name: str, revision: str | None) -> HubSnapshot | None:
    """The revision, if it would load but for optional settings that nobody has fetched."""
    snapshot = _named_snapshot(name, revision)
    return snapshot if snapshot and not snapshot.missing and snapshot.unfetched else None


def _named_snapshot(name: str, revision: str | None) -> HubSnapshot | None:
    from huggingface_hub import constants  # the rest of the client is slow to import

    repository = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    commit = revision or "main"
    with suppress(OSError, ValueError):
        commit = (repository / "refs" / commit).read_text().strip()
    if not (COMMIT.fullmatch(commit) and os.path.isdir(repository)):  # noqa: PTH112 - never raises
        return None
    return HubSnapshot(name, repository / "snapshots" / commit, revision=commit)
