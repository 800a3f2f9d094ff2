"""The routes of the HTTP API."""

import asyncio
from concurrent.futures import Future
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.requests import ClientDisconnect

from wsoldeploy import __version__
from wsoldeploy.outputs.html import create_template_environment
from wsoldeploy.serving.api import schemas
from wsoldeploy.serving.api.connections import LingeringCloseMiddleware
from wsoldeploy.serving.api.errors import add_error_handlers
from wsoldeploy.serving.api.uploads import read_upload
from wsoldeploy.serving.api.workers import WorkerPool

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'"
)


def create_app(pool: WorkerPool) -> FastAPI:
    """All endpoints are coroutines, so that none of them waits for a thread while the workers are busy."""
    app = FastAPI(
        title="wsoldeploy",
        summary="Localizes objects in the images that it receives.",
        version=__version__,
        docs_url=None,  # FastAPI's two pages load their scripts from a CDN
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(LingeringCloseMiddleware, timeout=pool.limits.upload_timeout)
    add_error_handlers(app)
    model = _describe_model(pool)

    @app.post(
        "/localize",
        summary="Localize the objects in one image",
        response_model=schemas.Result,
        response_description="The image's line of results.jsonl.",
        responses=schemas.describe_localize_responses(pool.limits),
        openapi_extra=schemas.describe_localize_request(),
    )
    async def localize_image(request: Request) -> Response:
        """Set a parameter in the query string or in the multipart body, not in both."""
        with pool.admit_request():
            async with read_upload(request, pool.limits) as upload:
                line = await _wait_unless_disconnected(pool.submit_upload(upload), request)
        return Response(f"{line}\n", media_type="application/json")

    @app.head("/health", include_in_schema=False)
    @app.get("/health", summary="Check that the server is running", response_description="The model is loaded.")
    async def get_health() -> schemas.Health:
        return schemas.Health(status="ok", request_count=pool.request_count)

    @app.get("/model", summary="Describe the model", response_description="The model, its defaults and the limits.")
    async def get_model() -> schemas.Model:
        return model

    template = create_template_environment(Path(__file__).with_name("templates")).get_template("docs.html")

    @app.get("/docs", include_in_schema=False)
    async def get_documentation() -> Response:
        page = template.render(title="API", schema=app.openapi(), model=model)
        return HTMLResponse(page, headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY})

    @app.get("/", include_in_schema=False)
    async def redirect_to_documentation() -> Response:
        return RedirectResponse("docs")

    return app


def _describe_model(pool: WorkerPool) -> schemas.Model:
    """The rest of the manifest is omitted, since its backbone may be a path on the machine that trained it."""
    localizer, manifest = pool.localizer, pool.localizer.model.manifest
    return schemas.Model(
        name=manifest.name,
        description=manifest.description,
        sha256=localizer.model.sha256,
        classes=manifest.classes,
        background_class=manifest.task.background_class,
        threshold=localizer.threshold,
        class_name=localizer.class_name,
        mpp=localizer.mpp,
        device=localizer.device,
        precision=localizer.precision,
        limits=pool.limits,
    )


async def _wait_unless_disconnected(future: Future[str], request: Request) -> str:
    """Cancel `future` if the client leaves before it starts, so that retries after a timeout do not pile up."""

    async def cancel_on_disconnect() -> None:
        await request.receive()  # after the body, the only message is the disconnection
        future.cancel()

    watcher = asyncio.create_task(cancel_on_disconnect())
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        if watcher.done():
            raise ClientDisconnect from None
        raise
    finally:
        watcher.cancel()
