"""From a model's name or folder to its engine and its fit."""

import os
from collections.abc import Callable
from functools import partial

from sayso.backends.loader import open_engine
from sayso.backends.support import check_architecture
from sayso.checkpoint.bundle import Bundle, damaged
from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.source import find_checkpoint, is_bundle, local_path
from sayso.decide.adapter.loading import AdapterChoice, read_choice, with_adapter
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
    adapter: AdapterChoice = "auto",
) -> tuple[Engine, Fit | None]:
    chosen = read_choice(adapter)
    check = (
        partial(check_architecture, runtime=runtime, precision=precision)
        if isinstance(runtime, str)
        else None
    )
    base, fit = find_model(name, revision, check)
    if fit is not None and precision == "auto" and not isinstance(base, Bundle):
        precision = fit.base.usual_precision(runtime, device)
    return with_adapter(open_engine(base, runtime, precision, device, threads), chosen), fit


def find_model(
    name: str | os.PathLike[str],
    revision: str | None = None,
    check: Callable[[Checkpoint], None] | None = None,
) -> tuple[Checkpoint, Fit | None]:
    """`check` sees a checkpoint before its weights are downloaded."""
    local_path(name, revision)  # refuses a revision of a folder
    if is_bundle(name):  # not through `find_base`, which would fall back on a damaged bundle's source
        bundle, own = find_checkpoint(name), read_fit(name) if is_fit_folder(name) else None
        if own is not None and own.base.fingerprint != bundle.fingerprint:
            raise damaged(bundle.sources[0], "its fit was made on another model")
        return bundle, own
    if not is_fit_folder(name):
        return find_checkpoint(name, revision, check=check), None
    fit = read_fit(name)
    return find_base(fit, name), fit
