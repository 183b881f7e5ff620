"""A model that travels to a worker, and the class that labels batches there."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sayso.checkpoint.adapter import Adapter
from sayso.checkpoint.source import chosen_model
from sayso.decide.adapter.loading import AdapterChoice, read_choice
from sayso.decide.decider import Decider, DecideSettings, Scoring
from sayso.decide.fit_folder import ADAPTER_GLOB, HEADS_GLOB, MANIFEST, is_fit_folder, read_fit
from sayso.decide.loading import open_model
from sayso.extract import MAX_TOKENS
from sayso.label.decide import BatchDecider
from sayso.label.plan import LabelPlan
from sayso.label.read import column_names
from sayso.label.run import LabelRun
from sayso.schema import SchemaLike
from sayso.storage import scratch_folder
from sayso.tables.columns import state_columns
from sayso.tables.reader import open_table
from sayso.tables.table import TableError


@dataclass(frozen=True)
class Shipment:
    """A model's name or folder and, if it is fitted, the files of the fit."""

    name: str
    files: Mapping[str, bytes]
    revision: str | None = None
    adapter: Adapter | str | None = "auto"

    def open(self, runtime: str, precision: str, device: str | None, threads: int | None) -> Decider:
        settings = runtime, precision, device, threads, self.revision, self.adapter
        with suppress(OSError):
            # Where the folder itself can be seen, a base model that lies beside it is found too.
            if not self.files or _files(Path(self.name)) == self.files:
                return Decider(*open_model(self.name, *settings))
        with scratch_folder() as scratch:
            (folder := scratch / Path(self.name).name).mkdir()
            for name, content in self.files.items():
                (folder / name).write_bytes(content)
            return Decider(*open_model(folder, *settings))


def ship(
    model: str | os.PathLike[str] | None = None,
    *,
    revision: str | None = None,
    adapter: AdapterChoice = "auto",
) -> Shipment:
    """What `Labeller` needs to load a model on another machine. A fit's files and an adapter's go with it."""
    name, chosen = os.fspath(chosen_model(model)), read_choice(adapter)
    folder = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 - Path's own raises on an unknown ~user
    if not is_fit_folder(name):
        where = str(folder) if name and os.path.isdir(folder) else name  # noqa: PTH112
        return Shipment(where, {}, revision, chosen)
    read_fit(folder)  # damage shows here, and not on every worker
    return Shipment(str(folder), _files(folder), revision, chosen)


def _files(folder: Path) -> dict[str, bytes]:
    """Whatever else a user keeps in the folder stays at home."""
    paths = [folder / MANIFEST, *folder.glob(HEADS_GLOB), *folder.glob(ADAPTER_GLOB)]
    return {path.name: path.read_bytes() for path in paths}


def _reserved_device() -> str | None:
    """Ray hides no GPU from a worker that reserved none, so each such worker would take the first."""
    ray = sys.modules.get("ray")
    return "cpu" if ray and ray.is_initialized() and not ray.get_gpu_ids() else None


class Labeller:
    """Adds `sayso label`'s columns to a batch. Give the class to Ray Data's `map_batches`.

    `model` is a name or folder that every worker can load, or what `ship` returns. The other arguments
    are those of `sayso.load` and `Model.label`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Shipment | None = None,
        schema: SchemaLike | None = None,
        *,
        column: str | Sequence[str],
        prefix: str = "",
        isolate: bool | None = None,
        scoring: Scoring = "forks",
        temperature: float = 1.0,
        calibrated: bool = True,
        truncate: bool = False,
        max_tokens: int = MAX_TOKENS,
        runtime: str = "auto",
        precision: str = "auto",
        device: str | None = None,
        threads: int | None = 1,
        adapter: AdapterChoice = "auto",
    ) -> None:
        self._columns = column_names(column)
        if not self._columns:
            raise TableError("No column is named.", "Name the text's, so that every batch uses the same one.")
        settings = DecideSettings(isolate, scoring, temperature, calibrated, truncate)
        shipment = model if isinstance(model, Shipment) else ship(model)
        if adapter != "auto":
            shipment = replace(shipment, adapter=read_choice(adapter))
        decider = shipment.open(runtime, precision, device or _reserved_device(), threads)
        self._plan = LabelPlan(schema, decider.fit, settings, prefix, max_tokens)
        self._decide = BatchDecider(decider, self._plan)

    def __call__(self, batch: Any) -> Any:
        """A pandas or Arrow table, or a dict of arrays, with the columns added."""
        if not isinstance(batch, Mapping):
            return self._labelled(batch)
        import pyarrow as pa

        # Only the text's columns are converted: the others may be tensors, or any objects at all.
        names = open_table(pa.table({name: [] for name in batch}))
        texts = {list(batch)[position] for position in state_columns(names, self._columns).positions}
        rows = len(batch[next(iter(texts))])
        arrays = {
            name: pa.array(list(batch[name]), from_pandas=True) if name in texts else pa.nulls(rows)
            for name in batch
        }
        labelled = self._labelled(pa.table(arrays))
        return {**batch, **{column.name: labelled[column.name] for column in self._plan.columns}}

    def _labelled(self, frame: Any) -> Any:
        """Ray runs `__call__` on a pool of one thread, so it would hang if it called itself."""
        return LabelRun(self._plan, frame, column=self._columns).to_frame(self._decide, whole=False)
