"""Error messages for clients. They contain no server path, and no text of another library's exception."""

import logging
import traceback
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from wsoldeploy.utils.errors import ImageError, InputError
from wsoldeploy.utils.files import PACKAGE_DIRECTORY

logger = logging.getLogger(__name__)


class ExpiredUploadError(ImageError):
    def __init__(self) -> None:
        super().__init__("it is no longer on the server, so upload it again")


def format_error(error: Exception, subject: str = "This image") -> str:
    """Return plain text. An error that the client did not cause is logged, and its details stay on the server."""
    if isinstance(error, ImageError):
        return f"{subject} cannot be used: {format_image_error(error)}."
    if isinstance(error, InputError):
        return str(error)
    logger.error("A request failed.", exc_info=error)
    return "The server could not complete this request. Its log has the cause."


def format_image_error(error: ImageError) -> str:
    if error.__cause__ and not _is_diagnosed(error.__cause__):
        return "it is corrupt, or its format is not supported"
    return str(error).replace("`mpp`", "the option --mpp of wsoldeploy localize")


def create_load_error(name: str, cause: Exception) -> InputError:
    logger.error("%s could not be loaded.", name, exc_info=cause)
    return InputError(f"{name} could not be loaded. The server's log has the cause.")


def _is_diagnosed(cause: BaseException) -> bool:
    """Return whether this package wrote the message for `cause`."""
    if isinstance(cause, UnidentifiedImageError | Image.DecompressionBombError | MemoryError):
        return True
    frames = traceback.extract_tb(cause.__traceback__)
    return type(cause) is ValueError and any(
        Path(frame.filename).resolve().is_relative_to(PACKAGE_DIRECTORY) and (frame.line or "").startswith("raise")
        for frame in frames[-1:]
    )
