"""sayso pull"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sayso.backends.support import check_architecture
from sayso.checkpoint.files import FileCheckpoint
from sayso.checkpoint.hub import DownloadError, download
from sayso.checkpoint.source import cached_checkpoint, chosen_model, find_checkpoint, local_path
from sayso.cli.terminal import note, printable
from sayso.decide.fit_folder import find_base, is_fit_folder, read_fit
from sayso.errors import SaysoError


def pull(
    model: Annotated[
        str | None,
        Argument(
            metavar="MODEL",
            help="A model on Hugging Face, or a fitted folder. Default: $SAYSO_MODEL, else granite-4.0-350m.",
        ),
    ] = None,
    revision: Annotated[
        str | None, Option(metavar="NAME", help="Its branch, tag or commit. Default: the latest of main.")
    ] = None,
) -> None:
    """Fetch, update or repair a model for offline use, and print where it is.

    For a fitted folder, fetch the model that it needs.
    """
    name = chosen_model(model)
    if local_path(name, revision) is None:
        checkpoint = find_checkpoint(name, revision, fetch=_update)
    elif is_fit_folder(name):
        base = (fit := read_fit(name)).base
        try:
            (checkpoint := find_base(fit, name)).verify(afresh=True)
        except SaysoError:
            if base.revision is None and not Path(base.name).is_dir():  # a LoRA's folder has a base to repair
                raise
            find_checkpoint(base.name, base.revision, fetch=_update)
            (checkpoint := find_base(fit, name)).verify(afresh=True)
    else:
        (checkpoint := find_checkpoint(name, fetch=_update)).verify(afresh=True)
    megabytes = sum(path.stat().st_size for path in checkpoint.weight_files) / 1e6
    note(f"{checkpoint.name} ({megabytes:,.0f} MB) is on this machine, and now loads without the network.")
    print(printable(str(checkpoint.sources[0])))


def _update(name: str, revision: str | None) -> FileCheckpoint:
    """With no connection, a cached model will do if it is whole."""
    try:
        return download(name, revision, check_architecture)
    except DownloadError as error:
        if (cached := cached_checkpoint(name, revision)) is None:
            raise
        try:
            cached.verify(afresh=True)
        except SaysoError as damage:
            raise SaysoError(f"{damage.cause} {error.cause}", error.fix) from error
        note(f"The cached copy was not updated. {error.cause}")
        return cached
