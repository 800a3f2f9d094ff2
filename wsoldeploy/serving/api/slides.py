"""Uploaded slides, which their readers open only by path."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from wsoldeploy.utils.errors import ImageError, ImageLimitError
from wsoldeploy.vision.decoding.file_types import is_tiff
from wsoldeploy.vision.slides import is_slide


@contextmanager
def store_slide(content: bytes, max_megapixels: int) -> Iterator[Path | None]:
    """Yield the path of a temporary copy of `content`, or None if it is not a TIFF-based slide.

    OpenSlide's other formats, such as VMS and MIRAX, name further files, which it would open.
    """
    if not is_tiff(content):
        yield None
        return
    import openslide  # slow to import, and not needed for photos

    with TemporaryDirectory(prefix="wsoldeploy-serve-", ignore_cleanup_errors=True) as directory:
        path = Path(directory, "upload.tif")
        path.write_bytes(content)
        if openslide.OpenSlide.detect_format(path) not in (None, "generic-tiff"):
            path = path.rename(path.with_suffix(".svs"))  # a scanner's suffix makes it a slide at any size
        if not is_slide(path):
            yield None
            return
        if _count_overview_pixels(path) > max_megapixels * 1e6:
            raise ImageLimitError(
                f"its smallest level or one of its tiles has more than {max_megapixels} megapixels: "
                "use wsoldeploy localize for it"
            )
        try:
            yield path
        except ImageError as error:
            error.args = (str(error).replace(str(path), path.stem),)
            raise


def _count_overview_pixels(path: Path) -> int:
    """Return the size of the smallest level, which is read whole, or of the largest tile. It is 0 if it is unknown."""
    from wsoldeploy.vision.decoding.tiff import open_tiff

    with suppress(Exception), open_tiff(path) as tiff:  # the slide's reader reports a corrupt file
        pages = [level.keyframe for level in tiff.series[0].levels]
        tile_sizes = (page.tilewidth * page.tilelength for page in pages)
        return max(pages[-1].imagewidth * pages[-1].imagelength, *tile_sizes)
    return 0
