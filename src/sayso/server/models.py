"""The models that a server answers for, by name. They all share one engine."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sayso.decide.fit_folder import holds_fit, read_fit
from sayso.errors import SaysoError
from sayso.jobs import Jobs
from sayso.messages import show
from sayso.model import Model
from sayso.server.errors import RequestError

SYSTEM_ONE_DEFAULT = "jev-latest"


@dataclass(frozen=True)
class ServedModel:
    name: str
    description: str
    jobs: Jobs


@dataclass(frozen=True)
class ModelRegistry:
    default: ServedModel
    by_name: Mapping[str, ServedModel]
    """It holds aliases too."""

    @property
    def served(self) -> list[ServedModel]:
        return [served for name, served in self.by_name.items() if name == served.name]

    def find(self, name: str | None) -> ServedModel:
        """A request's model is only ever looked up here: it is never a path or a download.

        With one model there is no doubt which is meant, whatever name a client was written for.
        """
        if name is None or len(self.served) == 1:
            return self.default
        if name not in self.by_name:
            fix = f"Use one of {', '.join(self.by_name)}, or give the server an alias of that name."
            raise RequestError(f"There is no model {show(name)} here.", fix, 404, "model_not_found")
        return self.by_name[name]


def folder_name(path: str | os.PathLike[str]) -> str:
    return Path(os.path.abspath(os.path.expanduser(path))).name  # noqa: PTH100, PTH111 - links keep their name


def gather_models(
    model: Model,
    fitted_name: str | None = None,
    fits: Mapping[str, str] | None = None,
    aliases: Sequence[tuple[str, str | None]] = (),
) -> ModelRegistry:
    """The default is `model`'s fit if it has one and `fitted_name` names it, and otherwise its base.

    `fits` maps names to folders. An alias stands for a served model's name, or with None for the default.
    """
    engine, fit = model.jobs.engine, model.jobs.fit
    by_name: dict[str, ServedModel] = {}

    def add(served: ServedModel) -> ServedModel:
        if by_name.setdefault(served.name, served) is not served:
            raise SaysoError(f"Two models would be called {show(served.name)}.", "Give one as NAME=FOLDER.")
        return served

    info = engine.runtime.info
    base = folder_name(model.name) if Path(model.name).is_absolute() else model.name
    # A trained encoder or a bundle holds its own fit, so there is no base model to serve beside it.
    self_contained = fit is not None and holds_fit(engine.checkpoint, fit)
    if self_contained and fitted_name is not None:
        base, fitted_name = fitted_name, None
    jobs = model.jobs if self_contained or fit is None else Jobs(engine)
    default = ServedModel(base, f"{info.name}, {info.precision}, {info.device}", jobs)
    if not (self_contained and base in (fits or {})):
        add(default)
    if fit is not None and fitted_name is not None:
        default = add(ServedModel(fitted_name, f"Fitted on {base}", model.jobs))
    for name, folder in (fits or {}).items():
        other_fit = read_fit(folder)
        try:
            jobs = Jobs(engine, other_fit)
        except SaysoError as error:
            raise error.within(f"Cannot serve {folder}") from None
        add(ServedModel(name, f"Fitted on {base}", jobs))
    default = by_name[default.name]
    for alias, target in aliases:
        if target is not None and target not in by_name:
            raise SaysoError(
                f"The alias {show(alias)} stands for {show(target)}.", f"Use one of {', '.join(by_name)}."
            )
        served = default if target is None else by_name[target]
        if by_name.setdefault(alias, served) is not served:
            raise SaysoError(f"The alias {show(alias)} is already another model's name.", "Choose a new one.")
    by_name.setdefault(SYSTEM_ONE_DEFAULT, default)
    return ModelRegistry(default, by_name)
