"""sayso pull"""

from typing import Annotated

from typer import Argument

from sayso.checkpoint.source import chosen_model, find_checkpoint
from sayso.cli.terminal import note, printable
from sayso.decide.fit_folder import find_base, is_fit_folder, read_fit


def pull(
    model: Annotated[
        str | None,
        Argument(
            metavar="MODEL",
            help="A model on Hugging Face, or a fitted folder. Default: $SAYSO_MODEL, else granite-4.0-350m.",
        ),
    ] = None,
) -> None:
    """Fetch a model for offline use, and print its folder. For a fitted folder, fetch the model that it needs."""
    name = chosen_model(model)
    checkpoint = find_base(read_fit(name), name) if is_fit_folder(name) else find_checkpoint(name)
    megabytes = sum(path.stat().st_size for path in checkpoint.weight_files) / 1e6
    note(f"{checkpoint.name} ({megabytes:,.0f} MB) is on this machine, and now loads without the network.")
    print(printable(str(checkpoint.folder)))
