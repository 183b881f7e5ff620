"""From a model's name or folder to its engine and its fit."""

import os

from sayso.backends.loader import open_engine
from sayso.checkpoint.bundle import Bundle, damaged
from sayso.checkpoint.folder import FolderCheckpoint
from sayso.checkpoint.source import find_checkpoint, is_bundle
from sayso.decide.fit import Fit
from sayso.decide.fit_folder import find_base, is_fit_folder, read_fit
from sayso.runtime.engine import Engine
from sayso.runtime.protocol import Runtime


def open_model(
    name: str | os.PathLike[str],
    runtime: str | Runtime,
    precision: str,
    device: str | None,
    threads: int | None,
    revision: str | None = None,
) -> tuple[Engine, Fit | None]:
    base, fit = find_model(name, revision)
    if fit is not None and precision == "auto" and not isinstance(base, Bundle):
        precision = fit.base.usual_precision(runtime, device)
    return open_engine(base, runtime, precision, device, threads), fit


def find_model(
    name: str | os.PathLike[str], revision: str | None = None
) -> tuple[FolderCheckpoint, Fit | None]:
    if is_bundle(name):  # not through `find_base`, which would fall back on a damaged bundle's source
        bundle, own = find_checkpoint(name, revision), read_fit(name) if is_fit_folder(name) else None
        if own is not None and own.base.fingerprint != bundle.fingerprint:
            raise damaged(bundle.folder, "its fit was made on another model")
        return bundle, own
    if revision is not None or not is_fit_folder(name):  # a folder has no revisions, which this reports
        return find_checkpoint(name, revision), None
    fit = read_fit(name)
    return find_base(fit, name), fit
