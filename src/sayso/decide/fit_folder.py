"""A fit as a folder of JSON and safetensors."""

import hashlib
import json
import os
import re
from contextlib import suppress
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from sayso.checkpoint.adapter import Adapter, read_adapter
from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.source import find_checkpoint, is_bundle
from sayso.decide.adapter.prompt import CueBranch, CuePrompt
from sayso.decide.digests import DIGEST_BYTES
from sayso.decide.familiarity import Familiarity
from sayso.decide.fit import Base, Fit, FittedField, OpenFit
from sayso.decide.guard import Guard
from sayso.decide.head import Head, Scaler
from sayso.decide.prompt import Branch, Prompt
from sayso.errors import SaysoError
from sayso.messages import describe_error
from sayso.schema import read_schema, to_json
from sayso.storage import atomic_folder, check_folder_destination, check_format, is_unfinished, user_path

FORMAT = 2
MANIFEST = "fit.json"

HEADS_GLOB = f"heads-{'[0-9a-f]' * 16}.safetensors"
ADAPTER_GLOB = f"adapter-{'[0-9a-f]' * 32}.safetensors"


def is_fit_folder(path: str | os.PathLike[str]) -> bool:
    return bool(os.fspath(path)) and os.path.isfile(user_path(path) / MANIFEST)  # noqa: PTH113 - never raises


def fit_digest(fit: Fit) -> str:
    """The same for the same fit, before and after it is saved."""
    return str(_encode(fit)[0]["checksum"])


def holds_fit(checkpoint: Checkpoint, fit: Fit) -> bool:
    """Whether the fit lies in the same folder as the weights."""
    return checkpoint.json(MANIFEST).get("checksum") == fit_digest(fit)


def check_destination(path: str | os.PathLike[str], base: Base | None = None) -> bool:
    """Raise if a fit, made on `base`, may not be saved here. Returns whether one is here already."""
    if is_bundle(folder := user_path(path)):
        raise SaysoError(
            f"{str(folder)!r} is an exported bundle, which a new fit would spoil.", "Choose a new name."
        )
    if is_unfinished(folder, [HEADS_GLOB, ADAPTER_GLOB]):
        return False
    taken = check_folder_destination(folder, "a fitted model's folder", _has_manifest)
    if taken and base and (folder / "config.json").is_file() and not base.matches(find_checkpoint(folder)):
        raise SaysoError(
            f"{str(folder)!r} holds a trained encoder, and this fit is for {base.name}.", "Choose a new name."
        )
    return taken


def _has_manifest(folder: Path) -> bool:
    """Whether its fit.json is sayso's, and not another program's."""
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        return is_fit_folder(folder) and bool(json.loads((folder / MANIFEST).read_bytes())["fit_format"])
    return False


def save_fit(fit: Fit, path: str | os.PathLike[str], *, beside_weights: bool = False) -> None:
    """The other files are named by their content and the manifest comes last, so one rename changes the fit."""
    if not beside_weights:
        check_destination(path, fit.base)
    manifest, heads = _encode(fit)
    text = json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"
    stale = [HEADS_GLOB, ADAPTER_GLOB]
    with atomic_folder(user_path(path), last=MANIFEST, stale=stale, inputs=fit.inputs) as draft:
        if fit.adapter is not None:
            (draft / _adapter_file(fit.adapter.name)).write_bytes(fit.adapter.content)
        (draft / manifest["heads"]).write_bytes(heads)
        (draft / MANIFEST).write_bytes(text.encode(errors="backslashreplace"))


def read_fit(path: str | os.PathLike[str]) -> Fit:
    folder = user_path(path)
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        check_format(folder, "fit", manifest["fit_format"], FORMAT)
        if not fnmatchcase(manifest["heads"], HEADS_GLOB):
            raise ValueError("it names no heads file")
        heads = (folder / manifest["heads"]).read_bytes()
        if manifest["checksum"] != _checksum(manifest, heads):
            raise ValueError("its files were changed after it was saved")
        adapter = _own_adapter(folder, manifest["base"].get("adapter"))
        return replace(_decode(manifest, safetensors.numpy.load(heads), adapter), inputs=(folder.absolute(),))
    except OSError as error:
        cause = f"{Path(error.filename or MANIFEST).name}: {error.strerror}"
    except KeyError as error:
        cause = f"it lacks {error}"
    except (ValueError, TypeError, AttributeError, RecursionError, safetensors.SafetensorError) as error:
        cause = describe_error(error)
    raise SaysoError(
        f"The fitted model in {folder} is damaged ({cause}).", "Restore the folder, or fit again."
    )


def _adapter_file(name: str) -> str:
    return f"adapter-{name}.safetensors"


def _own_adapter(folder: Path, name: str | None) -> Adapter | None:
    """Its name is a digest of its file, so the manifest's checksum covers it."""
    if name is None:
        return None
    if fnmatchcase(file := _adapter_file(name), ADAPTER_GLOB):
        with suppress(SaysoError):
            if (adapter := read_adapter(folder / file)).name == name:
                return adapter
    raise ValueError(f"{file} is missing or was changed")


def find_base(fit: Fit, path: str | os.PathLike[str]) -> Checkpoint:
    """The model that a fit was made on: in the fitted folder or beside it, or by its name and revision."""
    base, folder = fit.base, user_path(path).absolute()
    places: list[tuple[str | Path, str | None]] = [(base.name, base.revision)]
    if os.path.exists(beside := folder.parent / re.split(r"[/\\]", base.name)[-1]):  # noqa: PTH110
        places.insert(0, (beside, None))
    if (folder / "config.json").is_file():  # a trained encoder holds its own fit
        places.insert(0, (folder, None))
    if base.revision is not None:
        places.append((base.name, None))  # a later revision often has the same weights
    for name, revision in places:
        try:
            checkpoint = find_checkpoint(name, revision)
        except SaysoError as error:
            cause = error.cause
            continue
        if base.matches(checkpoint):
            return checkpoint
        cause = "The model of that name has other weights."
    raise SaysoError(
        f"{folder.name} was fitted on {base.name}, and needs that very model. {cause}",
        f"Set base.name in {folder / MANIFEST} to where it is now, or fit again.",
    )


def _checksum(manifest: dict[str, Any], heads: bytes) -> str:
    """Covers all but where the base model is, which its owner may correct."""
    covered = manifest | {"checksum": None, "base": manifest["base"] | {"name": None, "revision": None}}
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode() + heads).hexdigest()


def _encode(fit: Fit) -> tuple[dict[str, Any], bytes]:
    fields = []
    tensors: dict[str, Any] = {}
    for index, branch in enumerate(fit.prompt.branches):
        stored = asdict(branch) | {"values": fit.values[branch.name], "head": None}
        if fitted := fit.fields.get(branch.name):
            head = fitted.head
            settings = {"scale": head.scale, "layers": fitted.layers, "threshold": fitted.threshold}
            stored["head"] = settings | fitted.guard.to_dict()
            arrays: dict[str, Any] = {"bias": head.bias}
            if head.scaler is not None:
                arrays |= {"weights": head.weights, **asdict(head.scaler)}
            tensors |= {f"{index}.{name}": np.ascontiguousarray(array) for name, array in arrays.items()}
        fields.append(stored)
    further: dict[str, Any] = {"columns": fit.columns} if fit.columns else {}
    if fit.open:
        further |= {"form": fit.form, "open": {name: asdict(own) for name, own in fit.open.items()}}
    if fit.seen is not None:
        tensors["seen"] = np.frombuffer(b"".join(sorted(fit.seen)), np.uint8).reshape(-1, DIGEST_BYTES)
    if usual := fit.familiarity:
        further["familiarity"] = {"layers": usual.layers, "limit": usual.limit}
        tensors["familiarity"] = usual.weights
    heads = safetensors.numpy.save(tensors)
    base, version = asdict(fit.base) | {"adapter": fit.adapter and fit.adapter.name}, FORMAT
    if fit.base.digest is None:
        del base["digest"]
    if fit.base.runtime is None and fit.adapter is None:
        # A fit that was read from format 1 stays in it, because resume files hold its checksum.
        del base["runtime"], base["adapter"]
        version = 1
    manifest = {
        "fit_format": version,
        "base": base,
        "schema": to_json(fit.schema),
        "summary": fit.summary,
        "isolate": fit.isolate,
        "opening": fit.prompt.opening,
        "fields": fields,
        "heads": f"heads-{hashlib.sha256(heads).hexdigest()[:16]}.safetensors",
        **further,
    } | ({"lenient": True} if fit.lenient else {})
    if isinstance(fit.prompt, CuePrompt):
        manifest["separator"] = fit.prompt.separator
    return manifest | {"checksum": _checksum(manifest, heads)}, heads


def _decode(manifest: dict[str, Any], tensors: dict[str, Any], adapter: Adapter | None) -> Fit:
    base = Base(**{key: value for key, value in manifest["base"].items() if key != "adapter"})
    if not isinstance(base.name, str) or not isinstance(base.revision, str | None):
        raise ValueError("the base model's name and revision must be text")
    branches, values, fields, cued = [], {}, {}, "separator" in manifest
    for index, field in enumerate(manifest["fields"]):
        name = field["name"]
        words = name, field["lead"], field["cue"], tuple(field["options"]), tuple(field["delimiters"])
        branches.append(
            CueBranch(*words, field["kind"], tuple(field["names"]), tuple(field["verifying"]))
            if cued
            else Branch(*words)
        )
        values[name] = tuple(field["values"])
        if stored := field["head"]:
            head = Head(stored["scale"], tensors[f"{index}.bias"])
            if stored["layers"]:
                scaler = Scaler(tensors[f"{index}.centre"], tensors[f"{index}.spread"])
                head = Head(head.scale, head.bias, scaler, tensors[f"{index}.weights"])
            fields[name] = FittedField(
                head, tuple(stored["layers"]), stored["threshold"], Guard.from_dict(stored)
            )
    prompt = Prompt(manifest["opening"], tuple(branches))
    if cued:
        prompt = CuePrompt(prompt.opening, prompt.branches, manifest["separator"], adapter)
    schema = read_schema(manifest["schema"], files=False)
    lenient = manifest.get("lenient", False)
    usual = manifest.get("familiarity")
    return Fit(
        base,
        schema,
        prompt,
        manifest["isolate"],
        values,
        fields,
        manifest["summary"],
        lenient,
        columns=tuple(manifest.get("columns", ())),
        seen=frozenset(map(bytes, tensors["seen"])) if "seen" in tensors else None,
        familiarity=usual and Familiarity(tuple(usual["layers"]), tensors["familiarity"], usual["limit"]),
        open={name: OpenFit(**own) for name, own in manifest.get("open", {}).items()},
        form=manifest.get("form"),
    )
