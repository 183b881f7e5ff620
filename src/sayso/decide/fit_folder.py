"""A fit as a folder of JSON and safetensors."""

import hashlib
import json
import os
import re
import secrets
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from sayso.checkpoint.source import Checkpoint, find_checkpoint, is_bundle
from sayso.decide.fit import Base, Fit, FittedField
from sayso.decide.head import Head, Scaler
from sayso.decide.prompt import Branch, Prompt
from sayso.errors import SaysoError
from sayso.schema import read_schema, to_json

FORMAT = 1
MANIFEST = "fit.json"

_HEADS = re.compile(r"heads-[0-9a-f]{16}\.safetensors")


def is_fit_folder(path: str | os.PathLike[str]) -> bool:
    return bool(os.fspath(path)) and os.path.isfile(_folder(path) / MANIFEST)  # noqa: PTH113 - never raises


def fit_digest(fit: Fit) -> str:
    """The same for the same fit, before and after it is saved."""
    return str(_encode(fit)[0]["checksum"])


def holds_fit(checkpoint: Checkpoint, fit: Fit) -> bool:
    """Whether the fit lies in the same folder as the weights."""
    return is_fit_folder(checkpoint.folder) and checkpoint.json(MANIFEST).get("checksum") == fit_digest(fit)


def check_destination(path: str | os.PathLike[str]) -> bool:
    """Raise if a fit may not be saved here. Returns whether one is here already."""
    folder = _folder(path)
    if is_bundle(folder):
        raise SaysoError(
            f"{str(folder)!r} is an exported bundle, which a new fit would spoil.", "Choose a new name."
        )
    try:
        if is_fit_folder(folder):
            with suppress(ValueError, TypeError, KeyError, RecursionError):
                return bool(json.loads((folder / MANIFEST).read_bytes())["fit_format"])
        if not os.fspath(path) or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
            raise SaysoError(
                f"{str(folder)!r} exists and is not a fitted model's folder.", "Choose a new name."
            )
        above = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
        if not above.is_dir() or not os.access(above, os.W_OK):
            raise SaysoError(f"Cannot make a folder in {str(above)!r}.", "Choose another place.")
    except OSError as error:
        raise _unwritable(folder, error) from error
    return False


def save_fit(fit: Fit, path: str | os.PathLike[str], *, beside_weights: bool = False) -> None:
    """The heads' file is named by its content and the manifest comes last, so one rename changes the fit."""
    if not beside_weights:
        check_destination(path)
    folder = _folder(path).resolve()
    manifest, heads = _encode(fit)
    text = json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"
    files = {manifest["heads"]: heads, MANIFEST: text.encode(errors="backslashreplace")}
    exists = folder.is_dir()
    draft = (folder if exists else folder.parent) / f".{secrets.token_hex(8)}.sayso-partial"
    try:
        draft.mkdir(parents=True)
        for name, content in files.items():
            with (draft / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        if not exists:
            draft.rename(folder)
            return
        stale = [old for old in folder.iterdir() if _HEADS.fullmatch(old.name) and old.name not in files]
        for name in files:
            (draft / name).replace(folder / name)
        for old in stale:
            old.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(folder, error) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def read_fit(path: str | os.PathLike[str]) -> Fit:
    folder = _folder(path)
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version = manifest["fit_format"]
        if version > FORMAT:
            raise SaysoError(
                f"{folder} is in fit format {version}, and this release reads up to {FORMAT}.",
                "Upgrade sayso.",
            )
        if not _HEADS.fullmatch(manifest["heads"]):
            raise ValueError("it names no heads file")
        heads = (folder / manifest["heads"]).read_bytes()
        if manifest["checksum"] != _checksum(manifest, heads):
            raise ValueError("its files were changed after it was saved")
        return _decode(manifest, safetensors.numpy.load(heads))
    except OSError as error:
        cause = f"{Path(error.filename or MANIFEST).name}: {error.strerror}"
    except KeyError as error:
        cause = f"it lacks {error}"
    except (ValueError, TypeError, AttributeError, RecursionError, safetensors.SafetensorError) as error:
        cause = str(error)
    raise SaysoError(
        f"The fitted model in {folder} is damaged ({cause}).", "Restore the folder, or fit again."
    )


def find_base(fit: Fit, path: str | os.PathLike[str]) -> Checkpoint:
    """The model that a fit was made on: in the fitted folder or beside it, or by its name and revision."""
    base, folder = fit.base, _folder(path).absolute()
    places: list[tuple[str | Path, str | None]] = [(base.name, base.revision)]
    if os.path.isdir(beside := folder.parent / re.split(r"[/\\]", base.name)[-1]):  # noqa: PTH112
        places.insert(0, (beside, None))
    if (folder / "config.json").is_file():  # a trained encoder holds its own fit
        places.insert(0, (folder, None))
    if base.revision is not None:
        places.append((base.name, None))  # a later revision often has the same weights
    for name, revision in places:
        try:
            checkpoint = find_checkpoint(name, revision)
        except SaysoError as error:
            cause = str(error).split(". ")[0].rstrip(".")
            continue
        if checkpoint.fingerprint == base.fingerprint:
            return checkpoint
        cause = "The model of that name has other weights"
    raise SaysoError(
        f"{folder.name} was fitted on {base.name}, and needs that very model. {cause}.",
        f"Set base.name in {folder / MANIFEST} to where it is now, or fit again.",
    )


def _folder(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise SaysoError(f"{path!r} is not a path.", "Give a folder's name.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises on an unknown user


def _unwritable(folder: Path, error: OSError) -> SaysoError:
    return SaysoError(f"Cannot write {folder}: {error.strerror}.", "Choose another place.")


def _checksum(manifest: dict[str, Any], heads: bytes) -> str:
    """Covers all but where the base model is, which its owner may correct."""
    covered = manifest | {"checksum": None, "base": manifest["base"] | {"name": None, "revision": None}}
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode() + heads).hexdigest()


def _encode(fit: Fit) -> tuple[dict[str, Any], bytes]:
    fields = []
    tensors: dict[str, Any] = {}
    for index, branch in enumerate(fit.prompt.branches):
        stored: dict[str, Any] = {
            "name": branch.name,
            "lead": branch.lead,
            "cue": branch.cue,
            "options": branch.options,
            "delimiters": branch.delimiters,
            "values": fit.values[branch.name],
            "head": None,
        }
        if fitted := fit.fields.get(branch.name):
            head = fitted.head
            stored["head"] = {"scale": head.scale, "layers": fitted.layers, "threshold": fitted.threshold}
            arrays: dict[str, Any] = {"bias": head.bias}
            if head.scaler is not None:
                arrays |= {"weights": head.weights, **asdict(head.scaler)}
            tensors |= {f"{index}.{name}": np.ascontiguousarray(array) for name, array in arrays.items()}
        fields.append(stored)
    heads = safetensors.numpy.save(tensors)
    manifest = {
        "fit_format": FORMAT,
        "base": asdict(fit.base),
        "schema": to_json(fit.schema),
        "summary": fit.summary,
        "isolate": fit.isolate,
        "opening": fit.prompt.opening,
        "fields": fields,
        "heads": f"heads-{hashlib.sha256(heads).hexdigest()[:16]}.safetensors",
    } | ({"lenient": True} if fit.lenient else {})
    return manifest | {"checksum": _checksum(manifest, heads)}, heads


def _decode(manifest: dict[str, Any], tensors: dict[str, Any]) -> Fit:
    base = Base(**manifest["base"])
    if not isinstance(base.name, str) or not isinstance(base.revision, str | None):
        raise ValueError("the base model's name and revision must be text")
    branches, values, fields = [], {}, {}
    for index, field in enumerate(manifest["fields"]):
        name = field["name"]
        options, delimiters = tuple(field["options"]), tuple(field["delimiters"])
        branches.append(Branch(name, field["lead"], field["cue"], options, delimiters))
        values[name] = tuple(field["values"])
        if stored := field["head"]:
            head = Head(stored["scale"], tensors[f"{index}.bias"])
            if stored["layers"]:
                scaler = Scaler(tensors[f"{index}.centre"], tensors[f"{index}.spread"])
                head = Head(head.scale, head.bias, scaler, tensors[f"{index}.weights"])
            fields[name] = FittedField(head, tuple(stored["layers"]), stored["threshold"])
    prompt = Prompt(manifest["opening"], tuple(branches))
    schema = read_schema(manifest["schema"], files=False)
    lenient = manifest.get("lenient", False)
    return Fit(base, schema, prompt, manifest["isolate"], values, fields, manifest["summary"], lenient)
