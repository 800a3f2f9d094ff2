"""A pydicom decoder plugin for the compressions that imagecodecs reads and Pillow does not."""

from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels.decoders.base import Decoder, DecodeRunner, get_decoder

_JPEG_SYNTAXES = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_SYNTAXES = (*_JPEG_SYNTAXES, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)

DECODER_DEPENDENCIES = dict.fromkeys(_SYNTAXES, ("imagecodecs",))  # pydicom requires this name and `is_available`


def is_available(transfer_syntax: str) -> bool:
    return transfer_syntax in _SYNTAXES


def decode_first_frame(dataset: Dataset) -> NDArray[Any]:
    """Return the stored values, with color as RGB."""
    transfer_syntax = dataset.file_meta.TransferSyntaxUID
    if is_available(transfer_syntax):
        decoder = Decoder(transfer_syntax)  # pydicom's shared decoders belong to the host application
        decoder.add_plugin("imagecodecs", (__name__, decode_frame.__name__))
    else:
        try:
            decoder = get_decoder(transfer_syntax)
        except NotImplementedError as error:
            raise ValueError(f"its DICOM transfer syntax {transfer_syntax.name!r} is not supported") from error
    pixels: NDArray[Any] = decoder.as_array(dataset, index=0, raw=False)[0]
    return pixels


def decode_frame(content: bytes, runner: DecodeRunner) -> bytes:
    # A codestream that is larger than the header states fails, instead of being allocated.
    buffer: Any = bytearray(runner.rows * runner.columns * runner.samples_per_pixel * runner.pixel_dtype.itemsize)
    if runner.transfer_syntax in _JPEG_SYNTAXES:
        color_space = "RGB" if runner.samples_per_pixel == 3 else None  # no conversion, which is pydicom's task
        pixels = imagecodecs.jpeg_decode(content, colorspace=color_space, outcolorspace=color_space, out=buffer)
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(content, out=buffer)
    else:
        pixels = imagecodecs.jpeg2k_decode(content, out=buffer)
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", 0)
    if runner.transfer_syntax in _JPEG_SYNTAXES and runner.pixel_representation:  # JPEG has no sign bit to extend
        runner.set_option("correct_unused_bits", True)
    return np.asarray(pixels).astype(runner.pixel_dtype).tobytes()
