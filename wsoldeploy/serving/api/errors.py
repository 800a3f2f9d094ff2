"""The conversion of exceptions to JSON responses."""

import logging

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from wsoldeploy.utils.errors import ImageError, ImageLimitError, InputError, ModelError, is_allocation_failure

logger = logging.getLogger(__name__)

_HEADERS_BY_STATUS = {408: {"Connection": "close"}, 503: {"Retry-After": "1"}}
# The library's messages name the parameters of the Python API, and commands that a client cannot run.
_CLIENT_TERMS = {"`class_name`": "`class`", "`mpp`": "the server's --mpp", "wsoldeploy info": "GET /model"}
_EXPECTED_ERRORS = (HTTPException, ClientDisconnect, ImageError, InputError, ModelError, OSError)


def add_error_handlers(app: FastAPI) -> None:
    for error_type in (*_EXPECTED_ERRORS, Exception):  # only the handler of `Exception` leads to a logged traceback
        app.add_exception_handler(error_type, _create_error_response)


async def _create_error_response(request: Request, error: Exception) -> JSONResponse:
    status, message = _describe_error(error)
    headers = getattr(error, "headers", None) or _HEADERS_BY_STATUS.get(status)
    return JSONResponse({"error": message}, status, headers)


def _describe_error(error: Exception) -> tuple[int, str]:
    """Return the status and the message. A fault of the server is only logged, since its message may have a path."""
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case ClientDisconnect():
            return 400, "The client closed the connection."
        case InputError():
            return 422, _replace_terms(error)
        case ImageError(__cause__=Exception() as cause) if is_allocation_failure(cause):
            return 503, "The server is out of memory."
        case ImageError():
            status = 413 if isinstance(error, ImageLimitError) else 422
            return status, f"The image cannot be used: {_replace_terms(error)}."
        case OSError():
            logger.warning("An upload could not be stored: %s", error)
            return 503, f"The server cannot store the upload ({error.strerror})."
        case ModelError():
            logger.warning("%s", error)
    return 500, "The request failed on the server, whose log has the cause."


def _replace_terms(error: Exception) -> str:
    message = str(error)
    for term, client_term in _CLIENT_TERMS.items():
        message = message.replace(term, client_term)
    return message
