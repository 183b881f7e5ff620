"""What `Model.label` imports until it makes a `LabelRun`."""

from typing import Any

from sayso.label.decide import BatchDecider


def label_to_output(run: Any, load: Any, restart: bool, progress: Any) -> Any:
    run.restart, run.progress = restart, progress or run.progress
    return run.to_output(lambda _: load())


def label_to_frame(run: Any, _: Any, jobs: Any, progress: Any) -> Any:
    run.progress = progress or run.progress
    return run.to_frame(BatchDecider(jobs, run.plan))
