"""Reading the image and the parameters of a request, within the limits on size and time."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.types import Message, Receive

from wsoldeploy.serving.api.schemas import FILE_FIELD, RAW_BODY_NAME, LocalizeParameters
from wsoldeploy.serving.limits import ApiLimits, BodyTooLargeError, limit_body_size
from wsoldeploy.utils.errors import format_validation_error

_MIN_BYTES_PER_SECOND = 10_000
_MAX_FORM_OVERHEAD_BYTES = 2**16  # boundaries, part headers and parameters
_MAX_PART_COUNT = 8
_MAX_ECHOED_LENGTH = 60
_PARAMETER_NAMES = [field.alias or name for name, field in LocalizeParameters.model_fields.items()]

_Fields = Sequence[tuple[str, str | UploadFile]]


class Upload(NamedTuple):
    name: str  # from the client, so it is only echoed
    file: IO[bytes]  # on disk if it is large, so that a full queue needs little memory
    parameters: LocalizeParameters


@asynccontextmanager
async def read_upload(request: Request, limits: ApiLimits) -> AsyncIterator[Upload]:
    """Yield the upload, and close its file afterward. Raise `HTTPException` for an invalid request."""
    query_fields, max_bytes = request.query_params.multi_items(), limits.max_megabytes * 2**20
    parameters = _parse_parameters(query_fields)  # before the body is read
    is_multipart = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
    async with AsyncExitStack() as stack:
        try:
            max_body_bytes = max_bytes + (_MAX_FORM_OVERHEAD_BYTES if is_multipart else 0)
            receive = limit_body_size(request.scope, request.receive, max_body_bytes)
            request = Request(request.scope, limit_upload_time(receive, limits.upload_timeout))
            if is_multipart:
                form = await _read_form(request)
                stack.push_async_callback(form.close)
                file = _get_file(form)
                form_fields = [(name, value) for name, value in form.multi_items() if name != FILE_FIELD]
                parameters = _parse_parameters([*query_fields, *form_fields])
            else:
                spool = stack.enter_context(SpooledTemporaryFile(MultiPartParser.spool_max_size))  # noqa: SIM115
                file = UploadFile(spool, size=0)  # type: ignore[arg-type]
                async for chunk in request.stream():
                    await file.write(chunk)
            if (file.size or 0) > max_bytes:
                raise BodyTooLargeError
        except BodyTooLargeError:
            raise HTTPException(413, f"The file is larger than {limits.max_megabytes} MB.") from None
        if not file.size:
            raise HTTPException(
                422, f"The image is empty: send its bytes as the body, or in the multipart field `{FILE_FIELD}`."
            )
        yield Upload(file.filename or RAW_BODY_NAME, file.file, parameters)


def limit_upload_time(receive: Receive, timeout: float) -> Receive:
    """Return a `receive` that fails after `timeout` seconds without data, or if the data stays below a minimum rate."""
    get_time = asyncio.get_running_loop().time
    remaining_seconds = timeout

    async def receive_within_timeout() -> Message:
        nonlocal remaining_seconds
        start_time = get_time()
        try:
            async with asyncio.timeout(remaining_seconds):
                message = await receive()
        except TimeoutError:
            detail = f"The upload stalled for {timeout} s, or is slower than {_MIN_BYTES_PER_SECOND // 1000} kB/s."
            raise HTTPException(408, detail) from None
        earned_seconds = len(message.get("body", b"")) / _MIN_BYTES_PER_SECOND
        remaining_seconds = min(timeout, remaining_seconds - (get_time() - start_time) + earned_seconds)
        return message

    return receive_within_timeout


async def _read_form(request: Request) -> FormData:
    parser = MultiPartParser(request.headers, request.stream(), max_files=_MAX_PART_COUNT, max_fields=_MAX_PART_COUNT)
    try:
        return await parser.parse()
    except MultiPartException as error:
        raise HTTPException(400, f"The multipart body is malformed: {error.message}") from error


def _get_file(form: FormData) -> UploadFile:
    match form.getlist(FILE_FIELD):
        case [UploadFile() as file]:
            return file
        case []:
            problem = "is missing, or the body ends before its closing boundary"
        case [_]:
            problem = "is text, and must be a file with a file name. The server opens no path or URL"
        case _:
            problem = "is repeated: send one image per request"
    raise HTTPException(422, f"The multipart field `{FILE_FIELD}` {problem}.")


def _parse_parameters(fields: _Fields) -> LocalizeParameters:
    """An unknown name is an error, since a misspelled parameter would silently give other boxes."""
    values: dict[str, str | UploadFile] = {}
    for name, value in fields:
        if name not in _PARAMETER_NAMES:
            expected_names = " or ".join(f"`{expected_name}`" for expected_name in _PARAMETER_NAMES)
            raise HTTPException(422, f"Unknown parameter {name[:_MAX_ECHOED_LENGTH]!r}: expected {expected_names}.")
        if name in values:
            raise HTTPException(422, f"The parameter `{name}` is repeated.")
        values[name] = value
    try:
        return LocalizeParameters.model_validate(values)
    except ValidationError as error:
        raise HTTPException(422, f"Invalid parameter {format_validation_error(error)}.") from error
