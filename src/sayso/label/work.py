"""What `Model.label` imports until it makes a `LabelRun`."""

from typing import Any

from sayso.label.run import LabelRun


def open_input(source: Any, options: Any, limit: Any) -> dict[str, Any]:
    return {"source": source, "options": options, "limit": limit}


def plan_work(rows: Any, column: Any, plan: Any, output: Any, **keywords: Any) -> LabelRun:
    return LabelRun(plan, column=column, output=output, **rows, **keywords)
