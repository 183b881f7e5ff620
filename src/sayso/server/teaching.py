"""The server of `sayso teach`: its page, and a route for each call of a `Session`. It has `serve`'s guards."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from pydantic import Field
from starlette.exceptions import HTTPException

from sayso.errors import SaysoError
from sayso.schema import read_schema
from sayso.server.access import AccessPolicy
from sayso.server.bodies import MAX_BYTES, BodyReader
from sayso.server.errors import RequestError
from sayso.server.metrics import Metrics
from sayso.server.middleware import RequestMiddleware
from sayso.server.responses import JsonResponse
from sayso.server.routing import APP_SETTINGS, Items, Named, StrictBody, new_router
from sayso.server.static import page, page_file
from sayso.storage import WriteError
from sayso.tables.table import TableError
from sayso.teach.editing import describe_new
from sayso.teach.session import Session, StaleError

router = new_router("Teach")

_KEY = "^[0-9a-f]{12}$"
Key = Annotated[str, Field(pattern=_KEY)]
Revision = Annotated[str, Field(min_length=1)]


async def _session(request: Request) -> Session:
    session: Session = request.app.state.session
    return session


SessionDep = Annotated[Session, Depends(_session)]


class QueueBody(StrictBody):
    tab: str = Field(max_length=100)
    have: Items[Key] = Field([], max_length=1000)
    count: int = Field(4, ge=0, le=16)
    review: bool = False


class LabelBody(StrictBody):
    revision: Revision
    key: Key
    version: str = ""
    answers: Named[str | Items[str]] | None
    checked: Items[str] = Field([])


class ConfirmBody(StrictBody):
    key: Key
    field: str


class EditedOption(StrictBody):
    name: str
    description: str | None = None
    was: str | None = None
    merged: Items[str] = Field([])
    id: str | None = None  # as it was sent out; it names the option in its field's `source`


class EditedField(StrictBody):
    name: str
    type: Literal["choice", "boolean", "score", "tags"]
    question: str = ""
    was: str | None = None
    source: str | None = None
    options: Items[EditedOption] = Field([])


class FieldsBody(StrictBody):
    fields: Items[EditedField]

    @property
    def described(self) -> list[dict[str, Any]]:
        return [field.model_dump() for field in self.fields]


class TryBody(FieldsBody):
    start: int = Field(0, ge=0, le=100_000)
    count: int = Field(5, ge=1, le=20)


class SchemaBody(FieldsBody):
    revision: Revision | None = None
    dry_run: bool = False


class TextBody(StrictBody):
    text: str


class FinishBody(StrictBody):
    promise: bool = True
    refit: bool = True


@contextmanager
def _saving() -> Iterator[None]:
    try:
        yield
    except (WriteError, TableError) as error:
        unwritten = error.cause.startswith("Cannot write")
        fix = (
            "Free some space, or close what has it open. Keep this page open meanwhile."
            if unwritten
            else error.fix
        )
        raise RequestError(error.cause, fix, 507, "not_saved") from None


@router.get("/")
def index() -> Response:
    return page("teach", title="sayso teach", tabs="Steps")


@router.get("/page/{name}")
def file(name: str) -> Response:
    return page_file(name)


@router.get("/teach/status")
def status(session: SessionDep, tab: str = "") -> Response:
    return JsonResponse(session.status(tab))


@router.post("/teach/queue")
def queue(session: SessionDep, body: QueueBody) -> Response:
    return JsonResponse(session.queue(body.tab, body.have, body.count, review=body.review))


@router.post("/teach/label")
def label(session: SessionDep, body: LabelBody) -> Response:
    with _saving():
        return JsonResponse(session.label(body.revision, body.key, body.version, body.answers, body.checked))


@router.get("/teach/row")
def row(session: SessionDep, key: Annotated[str, Query(pattern=_KEY)]) -> Response:
    return JsonResponse(session.row(key))


@router.get("/teach/history")
def history(
    session: SessionDep,
    before: Annotated[int | None, Query(ge=0)] = None,
    count: Annotated[int, Query(ge=1, le=200)] = 50,
    skipped: bool = False,
) -> Response:
    return JsonResponse(session.history(before, count, skipped=skipped))


@router.get("/teach/doubts")
def doubts(session: SessionDep) -> Response:
    return JsonResponse(session.doubts())


@router.post("/teach/confirm")
def confirm(session: SessionDep, body: ConfirmBody) -> Response:
    with _saving():
        session.confirm(body.key, body.field)
    return JsonResponse({})


@router.get("/teach/schema")
def schema(session: SessionDep) -> Response:
    return JsonResponse(session.schema())


@router.post("/teach/schema")
def edit_schema(session: SessionDep, body: SchemaBody) -> Response:
    return JsonResponse(session.edit_schema(body.revision, body.described, dry_run=body.dry_run))


@router.post("/teach/schema/try")
def try_schema(session: SessionDep, body: TryBody) -> Response:
    return JsonResponse(session.try_schema(body.described, body.start, body.count))


@router.post("/teach/schema/read")
def read_pasted(body: TextBody) -> Response:
    return JsonResponse({"fields": describe_new(read_schema(body.text, files=False))})


@router.post("/teach/finish")
def finish(session: SessionDep, body: FinishBody) -> Response:
    return JsonResponse(session.finish(promise=body.promise, refit=body.refit))


@router.post("/teach/finish/stop")
def stop(session: SessionDep, body: StrictBody) -> Response:
    session.worker.stop_finishing()
    return JsonResponse({})


@router.get("/teach/files/{name}")
def download(session: SessionDep, name: str) -> Response:
    workspace, done = session.workspace, session.worker.finish
    made = {"report": done.report, "output": done.output} if done else {}
    path = {"labels": workspace.labels_file, "schema": workspace.schema_file, **made}.get(name)
    if path is None or not Path(path).is_file():
        raise RequestError("There is no such file yet.", "Finish first.", 404)
    return FileResponse(path, filename=Path(path).name, media_type="application/octet-stream")


def create_app(session: Session, access: AccessPolicy, ready: Callable[[], None]) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        session.worker.start()
        try:
            ready()
            yield
        finally:
            await asyncio.to_thread(session.close)

    app = FastAPI(
        lifespan=lifespan,
        openapi_url=None,
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError, SaysoError), _refuse),
        **APP_SETTINGS,
    )
    app.state.session = session
    app.include_router(router)
    app.add_middleware(RequestMiddleware, access, BodyReader(MAX_BYTES), Metrics(), {})
    return app


async def _refuse(_: Request, error: Exception) -> Response:
    """Raises it again, for the middleware to word. Whoever has this page is told of the command's flags."""
    if isinstance(error, RequestError):
        raise error
    if isinstance(error, StaleError):
        raise RequestError(error.cause, error.fix, 404 if error.code == "no_row" else 409, error.code)
    if isinstance(error, HTTPException):
        raise RequestError(f"{error.detail}.", "Reload the page.", error.status_code, headers=error.headers)
    if isinstance(error, SaysoError):
        raise RequestError(error.message("command"))
    raise RequestError("The query is not understood.", "Reload the page.")
