"""The page at /, its files, and what it needs to know about this server."""

from fastapi import Response
from fastapi.responses import RedirectResponse

from sayso.extract import MAX_TOKENS
from sayso.schema import PRESETS, read_schema, to_json
from sayso.server.errors import RequestError
from sayso.server.responses import JsonResponse
from sayso.server.routes.decide import MOST_TOKENS
from sayso.server.routing import new_router
from sayso.server.service import ServiceDep
from sayso.server.static import page, page_file
from sayso.sql import load_catalog

router = new_router("Page")
router.include_in_schema = False


@router.get("/")
def index() -> Response:
    return page("tools", title="sayso", tabs="Tools")


@router.get("/docs")
async def docs() -> Response:
    return RedirectResponse("./#api")


@router.get("/page/setup")
def setup(service: ServiceDep) -> JsonResponse:
    models = [
        {
            "name": served.name,
            "description": served.description,
            "writes": served.jobs.engine.runtime.info.generates,
            "schema": served.jobs.fit and to_json(served.jobs.fit.schema)["questions"],
        }
        for served in service.models.served
    ]
    presets = {name: to_json(read_schema(name, files=False))["questions"] for name in PRESETS}
    return JsonResponse(
        {
            "models": models,
            "default": service.models.default.name,
            "presets": presets,
            "databases": list(service.settings.databases),
            "max_tokens": {"usual": MAX_TOKENS, "most": MOST_TOKENS},
        }
    )


@router.get("/page/tables")
async def tables(service: ServiceDep, database: str = "") -> JsonResponse:
    if database not in service.settings.databases:
        raise RequestError("There is no such database here.", "Reload the page.", 404, "database_not_found")
    catalog = await service.scheduler.run_in_pool(lambda: load_catalog(service.settings.databases[database]))
    listed = [
        {"name": table.name, "columns": [[c.name, c.type] for c in table.columns if not c.hidden]}
        for table in catalog.tables
        if not table.internal
    ]
    return JsonResponse({"tables": listed})


@router.get("/page/{name}")
def file(name: str) -> Response:
    return page_file(name)
