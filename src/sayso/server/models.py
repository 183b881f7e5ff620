"""The models that a server answers for, by name. They all share one engine."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sayso.decide.decider import Decider
from sayso.decide.fit_folder import holds_fit, read_fit
from sayso.errors import SaysoError
from sayso.generate.generator import TextGenerator
from sayso.messages import show
from sayso.model import Model
from sayso.runtime.engine import Engine
from sayso.server.errors import RequestError

SYSTEM_ONE_DEFAULT = "jev-latest"


@dataclass(frozen=True)
class Served:
    name: str
    description: str
    decider: Decider
    writer: TextGenerator | None
    """None for a model that can only decide."""

    def writing(self) -> TextGenerator:
        if self.writer is None:
            raise SaysoError(
                f"{self.name} can decide but not generate.", "Serve a causal model for this route."
            )
        return self.writer


@dataclass(frozen=True)
class Models:
    engine: Engine
    default: Served
    by_name: Mapping[str, Served]
    """Aliases too."""

    def find(self, name: str | None) -> Served:
        """A request's model is only ever looked up here: it is never a path or a download."""
        if name is None:
            return self.default
        if name not in self.by_name:
            raise RequestError(
                f"There is no model {show(name)} here. Use one of {', '.join(self.by_name)}, "
                "or start the server with --alias NAME.",
                404,
                "model_not_found",
            )
        return self.by_name[name]


def folder_name(path: str | os.PathLike[str]) -> str:
    return Path(os.path.abspath(os.path.expanduser(path))).name  # noqa: PTH100, PTH111 - links keep their name


def gather_models(
    model: Model,
    fitted_name: str | None = None,
    fits: Mapping[str, str] | None = None,
    aliases: Sequence[tuple[str, str | None]] = (),
) -> Models:
    """The default is `model`'s fit if it has one and `fitted_name` names it, and otherwise its base.

    `fits` maps names to folders. An alias stands for a served model's name, or with None for the default.
    """
    decider = model.jobs.decider
    engine = decider.engine
    writer = model.jobs.generator if engine.runtime.info.generates else None
    by_name: dict[str, Served] = {}

    def add(name: str, served: Served) -> Served:
        if by_name.setdefault(name, served) is not served:
            raise SaysoError(f"Two models would be called {name!r}.", "Name one with --fit NAME=FOLDER.")
        return served

    info = engine.runtime.info
    base = folder_name(model.name) if Path(model.name).is_absolute() else model.name
    # A trained encoder or a bundle holds its own fit, so there is no base model to serve beside it.
    whole = decider.fit is not None and holds_fit(engine.checkpoint, decider.fit)
    plain = decider if whole else Decider(engine)
    if whole and fitted_name is not None:
        base, fitted_name = fitted_name, None
    default = Served(base, f"{info.name}, {info.precision}, {info.device}", plain, writer)
    if not (whole and base in (fits or {})):
        add(base, default)
    if decider.fit is not None and fitted_name is not None:
        default = add(fitted_name, Served(fitted_name, f"Fitted on {base}", decider, writer))
    for name, folder in (fits or {}).items():
        fit = read_fit(folder)
        try:
            fitted = Decider(engine, fit)
        except SaysoError as error:
            raise SaysoError(f"Cannot serve {folder}: {error}") from None
        add(name, Served(name, f"Fitted on {base}", fitted, writer))
    default = by_name[default.name]
    for alias, target in aliases:
        if target is not None and target not in by_name:
            raise SaysoError(
                f"The alias {alias!r} stands for {target!r}.", f"Use one of {', '.join(by_name)}."
            )
        served = default if target is None else by_name[target]
        if by_name.setdefault(alias, served) is not served:
            raise SaysoError(f"The alias {alias!r} is already another model's name.", "Choose a new one.")
    by_name.setdefault(SYSTEM_ONE_DEFAULT, default)
    return Models(engine, default, by_name)
