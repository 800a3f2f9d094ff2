"""Decoding the masks that Label Studio's brush stores."""

import numpy as np

from wsoldeploy.evaluation.ground_truth.shapes import RunLengthShape, create_run_length_shape
from wsoldeploy.utils.constants import MAX_IMAGE_PIXELS

_CHANNEL_COUNT = 4  # the mask is the alpha of an RGBA image
_MIN_ALPHA = 128


def decode_brush(content: bytes, width: int, height: int) -> RunLengthShape:
    """Raise `ValueError` if `content` is invalid.

    The bits are the number of values, the size of a value, and four sizes of a length. Each run then has a flag for a
    repeated value, the index of its length's size, its length, and its one or more values.
    """
    bits, position = (np.unpackbits(np.frombuffer(content, np.uint8)) + ord("0")).tobytes(), 0

    def read_bits(count: int) -> int:
        nonlocal position
        if (position := position + count) > len(bits):
            raise ValueError("a brush mask is truncated")
        return int(bits[position - count : position], 2)

    value_count = read_bits(32)
    if value_count != _CHANNEL_COUNT * width * height or width * height > MAX_IMAGE_PIXELS:
        raise ValueError(f"a brush mask does not have its image's size of {width} x {height}, or is too large")
    value_size, length_sizes = read_bits(5) + 1, [read_bits(4) + 1 for _ in range(4)]
    run_lengths, start = [0], 0
    while start < value_count:
        is_repeated, length = read_bits(1), read_bits(length_sizes[read_bits(2)]) + 1
        for step in [length] if is_repeated else [1] * length:
            is_foreground, end = read_bits(value_size) >= _MIN_ALPHA, min(value_count, start + step)
            if pixel_count := end // _CHANNEL_COUNT - start // _CHANNEL_COUNT:  # of the alpha values in this step
                if is_foreground == len(run_lengths) % 2:
                    run_lengths.append(0)
                run_lengths[-1] += pixel_count
            start = end
    return create_run_length_shape(run_lengths, (0, 0, width, height), "C")
