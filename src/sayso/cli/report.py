"""The --report of `eval`, `fit` and `label`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sayso.cli.terminal import note
from sayso.storage import atomic_file, check_file_destination, user_path

if TYPE_CHECKING:
    from sayso.label.summary import LabelSummary
    from sayso.learn.evaluation import Evaluation

ReportFile = Annotated[
    Path | None, Option("--report", metavar="FILE", help="Write an HTML report with plots.")
]


@dataclass(frozen=True)
class Report:
    """With no `path`, it does nothing."""

    path: Path | None
    overwrite: bool

    def check(self, *sources: str | os.PathLike[str] | None) -> None:
        """Raise if it cannot be written, or would replace one of these files, or one in these folders."""
        if self.path is not None:
            inputs = [file for source in sources for file in _files(source)]
            check_file_destination(self.path, inputs=inputs, overwrite=self.overwrite)

    def write(self, result: "Evaluation | LabelSummary", inputs: Sequence[Path]) -> None:
        if self.path is not None:
            with atomic_file(self.path, inputs=inputs, overwrite=self.overwrite) as draft:
                draft.write_text(result.to_html(), encoding="utf-8", errors="backslashreplace")
            note(f"Wrote {self.path}.")


def _files(name: str | os.PathLike[str] | None) -> list[Path]:
    """The file of this name, or those in the folder. A preset, inline JSON or a model's name has none."""
    if not name or not os.path.exists(path := user_path(name)):  # noqa: PTH110 - Path.exists raises on an overlong name
        return []
    return [*path.rglob("*")] if path.is_dir() else [path]
