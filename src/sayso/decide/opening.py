"""From a model's name or folder to its engine and its fit."""

import os

from sayso.decide.fit import Fit
from sayso.decide.folder import find_base, is_fit_folder, read_fit
from sayso.runtime.bundle.manifest import Bundle
from sayso.runtime.checkpoint import find_checkpoint
from sayso.runtime.engine import Engine, open_engine
from sayso.runtime.protocol import Runtime


def open_model(
    name: str | os.PathLike[str],
    runtime: str | Runtime,
    precision: str,
    device: str | None,
    threads: int | None,
) -> tuple[Engine, Fit | None]:
    if not is_fit_folder(name):
        return open_engine(find_checkpoint(name), runtime, precision, device, threads), None
    fit = read_fit(name)
    base = find_base(fit, name)
    if precision == "auto" and not isinstance(base, Bundle):
        precision = fit.base.usual_precision(runtime, device)
    return open_engine(base, runtime, precision, device, threads), fit
