"""sayso models"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Option

from sayso.checkpoint import inventory
from sayso.checkpoint.inventory import StoredModel
from sayso.cli import options
from sayso.cli.terminal import note, print_json, print_table
from sayso.errors import SaysoError
from sayso.messages import describe_error, did_you_mean, show


def models(
    remove: Annotated[
        list[str] | None,
        Option(metavar="MODEL", help="Delete its download and its builds, never your own files. Repeatable."),
    ] = None,
    clean: Annotated[
        bool, Option("--clean", help="Delete every build and cached reading, and keep the downloads.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """List the models that are downloaded or built, with their sizes, or remove them."""
    stored = inventory.stored_models()
    for model in {(found := _named(name, stored)).name: found for name in remove or ()}.values():
        size = _size(model.downloaded_bytes + model.built_bytes)
        with _deleting():
            inventory.remove(model)
        note(f"Removed {'' if model.files else 'the builds of '}{model.name} ({size}).")
    if clean:
        with _deleting():
            note(f"Removed the builds and readings ({_size(inventory.clean())}).")
    if remove or clean:
        return None
    rows = [(model.name, model.downloaded_bytes, model.built_bytes) for model in stored]
    others = inventory.other_caches()
    if as_json:
        listed = [dict(zip(("name", "downloaded_bytes", "built_bytes"), row, strict=True)) for row in rows]
        return print_json({"models": listed, "other_bytes": others})
    rows += [(f"({inventory.OTHER_CACHES[name]})", 0, size) for name, size in others.items()]
    if not rows:
        return note("No model is downloaded or built. `sayso pull` fetches the default one.")
    rows.append(("Total", sum(row[1] for row in rows), sum(row[2] for row in rows)))
    cells = [[name, *(_size(size) if size else "" for size in sizes)] for name, *sizes in rows]
    return print_table(["Model", "Downloaded", "Built"], cells)


@contextmanager
def _deleting() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SaysoError(
            f"Cannot delete {error.filename or 'it'}: {describe_error(error)}.",
            "Check its permissions, and stop whatever has the model loaded.",
        ) from error


def _named(name: str, stored: list[StoredModel]) -> StoredModel:
    path = os.path.expanduser(name)  # noqa: PTH111 - Path's own raises on an unknown ~user
    for spelling in (name, os.path.abspath(path), os.path.realpath(path)):  # noqa: PTH100
        if found := [model for model in stored if model.name == spelling]:
            return found[0]
    names = [model.name for model in stored]
    raise SaysoError(
        f"Nothing is downloaded or built for {show(name)}.{did_you_mean(name, names)}",
        "Give a name as `sayso models` lists it.",
    )


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.{0 if count >= 1e7 else 1}f} MB"
