"""DICOM images, as a viewer shows them: rescaled, windowed and inverted as the file specifies."""

import zlib
from typing import IO, Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut, apply_voi, apply_windowing

from wsoldeploy.utils.constants import MAX_IMAGE_PIXELS
from wsoldeploy.vision.bit_depth import IntensityRange, convert_to_uint8
from wsoldeploy.vision.decoding.dicom_codecs import decode_first_frame
from wsoldeploy.vision.decoding.file_types import HEADER_SIZE, is_dicom, is_dicom_slide
from wsoldeploy.vision.decoding.raster import Raster, join_remarks
from wsoldeploy.vision.decoding.sources import validate_image_size

_PIXEL_DATA_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_META_LENGTH_FIELD = slice(140, 144)
_MAX_INFLATED_BYTES = 2 * MAX_IMAGE_PIXELS
_MICRONS_PER_MILLIMETER = 1000


def count_dicom_pixels(file: IO[bytes]) -> int:
    dataset = _read_dataset(file, stop_before_pixels=True)
    return int(dataset.Rows * dataset.Columns)


def read_dicom_raster(file: IO[bytes]) -> Raster:
    dataset = _read_dataset(file)
    if not any(dataset.get(keyword) for keyword in _PIXEL_DATA_KEYWORDS):
        kind = getattr(dataset.get("SOPClassUID"), "name", "unknown")
        raise ValueError(f"it is a DICOM file without pixel data, or it is truncated (its class is {kind})")
    validate_image_size(dataset.Columns, dataset.Rows)
    pixels, frame_count = decode_first_frame(dataset), int(dataset.get("NumberOfFrames") or 1)
    remark = "its first frame is used" if frame_count > 1 else None
    spacing = _find_attributes(dataset, "PixelMeasuresSequence").get("PixelSpacing")
    mpp = float(np.ravel(spacing)[-1]) * _MICRONS_PER_MILLIMETER if spacing else None
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return Raster(convert_to_uint8(apply_color_lut(pixels, dataset)), mpp, remark)
    bit_depth = dataset.BitsStored if pixels.dtype.kind == "u" and dataset.BitsStored < dataset.BitsAllocated else None
    if pixels.ndim == 3:
        return Raster(pixels, mpp, remark, bit_depth)

    values = _apply_rescale(pixels.astype(bool) if dataset.BitsAllocated == 1 else pixels, dataset)
    is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    try:
        if (levels := _apply_display_transform(values, dataset)) is not None:
            return Raster(levels, mpp, remark, is_inverted=is_inverted)
    except ValueError as error:
        remark = join_remarks(remark, f"its window is ignored ({error})")
    is_padding = pixels == dataset.get("PixelPaddingValue")
    if values.dtype != np.uint8 and 0 < np.count_nonzero(is_padding) < pixels.size:
        values = np.where(is_padding, np.float32("nan"), values)
    return Raster(values, mpp, remark, bit_depth, is_inverted)


def _read_dataset(file: IO[bytes], *, stop_before_pixels: bool = False) -> Dataset:
    file.seek(0)
    header = file.read(HEADER_SIZE)
    if is_dicom_slide(header):
        raise ValueError("it is a DICOM whole slide, which only a histology model reads, from its path")
    if is_dicom(header) and uid.DeflatedExplicitVRLittleEndian.encode() in header:
        file.seek(_META_LENGTH_FIELD.stop + int.from_bytes(header[_META_LENGTH_FIELD], "little"))
        _validate_inflated_size(file)
    file.seek(0)
    dataset = pydicom.dcmread(file, stop_before_pixels=stop_before_pixels, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):  # the file has no header
        is_implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
    return dataset


def _validate_inflated_size(file: IO[bytes]) -> None:
    """pydicom inflates a whole file in memory, before its header can be checked."""
    decompressor, byte_count = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while chunk := file.read(2**14):
        byte_count += len(decompressor.decompress(chunk))
        if byte_count > _MAX_INFLATED_BYTES:
            raise ValueError(f"it inflates to more than {_MAX_INFLATED_BYTES // 10**6} MB")


def _find_attributes(dataset: Dataset, macro_keyword: str) -> Dataset:
    """Return the first frame's item of a functional group, which enhanced files have, or else `dataset`."""
    for keyword in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if (groups := dataset.get(keyword)) and (items := groups[0].get(macro_keyword)):
            item: Dataset = items[0]
            return item
    return dataset


def _apply_rescale(pixels: NDArray[Any], dataset: Dataset) -> NDArray[Any]:
    if dataset.get("ModalityLUTSequence"):
        return apply_modality_lut(pixels, dataset)
    # pydicom fails on empty attributes, and would turn 8-bit pixels into floats for the identity.
    attributes = _find_attributes(dataset, "PixelValueTransformationSequence")
    slope, intercept = float(attributes.get("RescaleSlope") or 1), float(attributes.get("RescaleIntercept") or 0)
    return pixels if (slope, intercept) == (1, 0) else pixels.astype(np.float32) * slope + intercept


def _apply_display_transform(values: NDArray[Any], dataset: Dataset) -> NDArray[np.uint8] | None:
    """Apply the first VOI lookup table or window. Return None if there is neither."""
    attributes, transform = _find_attributes(dataset, "FrameVOILUTSequence"), Dataset()
    if (tables := attributes.get("VOILUTSequence")) and tables[0].get("LUTData"):
        entry_count, first_value, _ = tables[0].LUTDescriptor
        tables[0].LUTDescriptor = [entry_count, first_value, 16]  # pydicom's indices overflow with 8-bit entries
        transform.VOILUTSequence, transform.file_meta = tables, dataset.file_meta
        table = apply_voi(first_value + np.arange(entry_count or 2**16), transform)
        # Devices often declare more bits than their table uses.
        table = convert_to_uint8(table, IntensityRange(0, 2 ** max(1, int(table.max()).bit_length()) - 1))
        levels = table[(values.astype(np.float32).round() - first_value).clip(0, len(table) - 1).astype(np.uint16)]
    elif attributes.get("WindowCenter") is not None and attributes.get("WindowWidth") is not None:
        transform.WindowCenter, transform.WindowWidth = attributes.WindowCenter, attributes.WindowWidth
        transform.VOILUTFunction = attributes.get("VOILUTFunction") or "LINEAR"
        transform.PhotometricInterpretation = "MONOCHROME2"
        transform.BitsStored, transform.PixelRepresentation = 8, 0  # these select the output range of 0 to 255
        with np.errstate(over="ignore"):  # in the tail of a sigmoid
            levels = convert_to_uint8(apply_windowing(values, transform), IntensityRange(0, 255))
    else:
        return None
    if levels.min() == levels.max() and levels.flat[0] in (0, 255) and values.min() < values.max():
        raise ValueError("it contains none of the pixel values")
    return np.asarray(levels)
