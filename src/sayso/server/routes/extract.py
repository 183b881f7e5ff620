"""Extracting nested JSON."""

from collections.abc import Callable

from pydantic import Field

from sayso.decide.decider import DecideSettings
from sayso.extract import MAX_TOKENS
from sayso.extract.form import read_form
from sayso.extract.results import Extraction
from sayso.runtime.driver import Job
from sayso.server.responses import Json
from sayso.server.routes.decide import Asked
from sayso.server.service import Serving, new_router

router = new_router("sayso")


class ExtractRequest(Asked):
    max_tokens: int = Field(MAX_TOKENS, ge=1, le=2048, description="The most for each open field.")
    calibrated: bool = Field(True, description="false gives a fitted model's raw odds.")
    truncate: bool = Field(False, description="Cut a state that does not fit the context.")


@router.post("/extract", summary="Fill in a JSON Schema, with open and nested fields")
async def extract(body: ExtractRequest, service: Serving) -> Json:
    """Returns {model, values, answers, overruled, fallback, notes, timing, usage}."""
    served = service.models.find(body.model)
    settings = DecideSettings(calibrated=body.calibrated, truncate=body.truncate)

    def job(_: Callable[[None], None]) -> Job[Extraction]:
        form = read_form(body.read(served) if body.questions is None else body.questions, files=False)
        return service.extractors[served.name].job(body.state, form, settings, body.max_tokens)

    ticket = await service.write(job)
    return Json({"model": served.name} | (await ticket.result()).to_dict())
