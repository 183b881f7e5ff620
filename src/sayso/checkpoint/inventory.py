"""What models take on this machine: their downloads in the Hugging Face cache, and sayso's builds of them."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from sayso.checkpoint.cache import cache_folder, entries
from sayso.checkpoint.gguf.names import parts_of, tags_of
from sayso.checkpoint.interface import Checkpoint

if TYPE_CHECKING:
    from huggingface_hub import CachedFileInfo, CachedRepoInfo, HFCacheInfo

OTHER_CACHES = {"readings": "what fits have read of their texts", "coreml": "compiled Core ML bundles"}
UNNAMED = "unnamed"
"""The model of builds that an earlier release made."""
_NOTE = "model.json"


@dataclass
class StoredModel:
    name: str
    repository: CachedRepoInfo | None = None
    files: list[CachedFileInfo] = field(default_factory=list)  # of every cached commit
    builds: list[Path] = field(default_factory=list)

    @property
    def downloaded_bytes(self) -> int:
        return sum({file.blob_path: file.size_on_disk for file in self.files}.values())

    @property
    def built_bytes(self) -> int:
        return sum(map(folder_bytes, self.builds))


def note_build(folder: Path, checkpoint: Checkpoint) -> None:
    """Says in a build's folder which model it is of."""
    if not (folder / _NOTE).exists():
        note = {"name": checkpoint.name, "weights": str(checkpoint.weight_files[0].resolve())}
        (folder / _NOTE).write_text(json.dumps(note))


def stored_models() -> list[StoredModel]:
    """The hub's cache is shared, so of that only what has safetensors or GGUF files. Nothing here connects."""
    cache = _hub_cache()
    models = {m.name: m for each in (cache.repos if cache else ()) for m in _downloads(each)}
    # A blob may itself be a link, into the store that repositories share.
    by_weights = {str(file.blob_path.resolve()): m.name for m in models.values() for file in m.files}
    for build in _entries("builds"):
        name = UNNAMED
        with suppress(OSError, ValueError, LookupError, TypeError):
            note = json.loads((build / _NOTE).read_bytes())
            name = str(note["name"])
            name = name if name in models else by_weights.get(note["weights"], name)
        models.setdefault(name, StoredModel(name)).builds.append(build)
    return sorted(models.values(), key=lambda model: model.name.lower())


def remove(model: StoredModel) -> None:
    """Its builds and its download. A model in a folder of the user's own has no download, and stays."""
    for build in model.builds:
        shutil.rmtree(build)
    if model.repository and (cache := _hub_cache()):
        path = model.repository.repo_path
        # Not by commit, which a fork shares.
        plan = cache.delete_files(*model.files)
        # The client would follow a link to a file of the user's own, and delete that.
        replace(plan, blobs=frozenset(blob for blob in plan.blobs if blob.parent == path / "blobs")).execute()
        emptied = not any(file.is_file() for file in (path / "snapshots").rglob("*"))
        if emptied and not path.is_symlink():  # a link says where the user wants it kept
            shutil.rmtree(path)


def other_caches() -> dict[str, int]:
    """The size of each of `OTHER_CACHES` that holds something."""
    return {name: size for name in OTHER_CACHES if (size := sum(map(folder_bytes, _entries(name))))}


def clean() -> int:
    """Removes all that sayso can make again with no download, and returns its size."""
    removed = [entry for name in ("builds", *OTHER_CACHES) for entry in _entries(name)]
    size = sum(map(folder_bytes, removed))
    for entry in removed:
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink(missing_ok=True)
    return size


def folder_bytes(path: Path) -> int:
    size = 0
    for file in (path, *path.rglob("*")):
        with suppress(OSError):  # another process has just removed it
            size += file.stat().st_size if file.is_file() else 0
    return size


def _entries(cache: str) -> list[Path]:
    folder = cache_folder(cache)
    return entries(folder) if folder else []


def _hub_cache() -> HFCacheInfo | None:
    from huggingface_hub import constants, scan_cache_dir

    return scan_cache_dir(constants.HF_HUB_CACHE) if os.path.isdir(constants.HF_HUB_CACHE) else None  # noqa: PTH112


def _downloads(repository: CachedRepoInfo) -> Iterator[StoredModel]:
    """One for each GGUF model, and one for the rest."""
    if repository.repo_type != "model":
        return
    named = [
        (file.file_path.relative_to(commit.snapshot_path).as_posix(), file)
        for commit in repository.revisions
        for file in commit.files
    ]
    tags = tags_of(name for name, _ in named)
    for tag, parts in tags.items():
        files = [file for name, file in named if name in parts]
        yield StoredModel(f"{repository.repo_id}:{tag}", repository, files)
    rest = [(name, file) for name, file in named if parts_of(name) not in tags.values()]
    if any(name.endswith((".safetensors", ".gguf")) for name, _ in rest):
        yield StoredModel(repository.repo_id, repository, [file for _, file in rest])
