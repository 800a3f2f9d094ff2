"""A disk cache of array records, so that memory does not grow with the size of a dataset."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from wsoldeploy import __version__
from wsoldeploy.utils.errors import RuntimeEnvironmentError
from wsoldeploy.utils.files import write_atomically
from wsoldeploy.utils.parallel import map_in_order
from wsoldeploy.utils.progress import track_progress

ArrayRecord = Mapping[str, NDArray[Any]]

_RECORDS_PER_SHARD = 100


class _ShardHeader(NamedTuple):
    dtype: np.dtype[Any]
    data_offset: int


class ArrayCache:
    """Stores `compute_record(index)` for each index below `count` in `.npy` shards.

    All records must have the same keys, shapes and dtypes. Complete shards in `directory` are reused, and
    `compute_record` is not called for them. Its first call runs in the caller's thread, and the rest on all cores.
    """

    def __init__(self, directory: Path, count: int, compute_record: Callable[[int], ArrayRecord], task: str) -> None:
        self._directory, self._count = directory, count
        shards = [range(start, min(count, start + _RECORDS_PER_SHARD)) for start in range(0, count, _RECORDS_PER_SHARD)]
        if missing_shards := [indices for indices in shards if not self._is_complete(indices)]:
            dtype = self._write_shards(missing_shards, compute_record, task)
            if stale_shards := [indices for indices in shards if self._read_header(indices).dtype != dtype]:
                self._write_shards(stale_shards, compute_record, task)
        self._headers = [self._read_header(indices) for indices in shards]

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> ArrayRecord:
        dtype, data_offset = self._headers[index // _RECORDS_PER_SHARD]
        offset = data_offset + index % _RECORDS_PER_SHARD * dtype.itemsize
        # Memory-mapped pages would count toward the resident size of the process.
        record: ArrayRecord = np.fromfile(self._get_shard_path(index), dtype, count=1, offset=offset)[0]
        return record

    def load_batch(self, indices: Sequence[int]) -> list[NDArray[Any]]:
        """Return one stacked array per key, in the key order of `compute_record`."""
        records = [self[index] for index in indices]
        return [np.stack([record[key] for record in records]) for key in self._headers[0].dtype.names or ()]

    def _get_shard_path(self, index: int) -> Path:
        # Another release may compute different records.
        return self._directory / f"{index // _RECORDS_PER_SHARD}-{__version__}.npy"

    def _read_header(self, indices: range) -> _ShardHeader:
        shard = npy_format.open_memmap(self._get_shard_path(indices[0]), "r")
        if shard.shape != (len(indices),):
            raise ValueError(f"expected {len(indices)} records, found {shard.shape}")
        return _ShardHeader(shard.dtype, shard.offset)

    def _is_complete(self, indices: range) -> bool:
        try:
            self._read_header(indices)
        except OSError, ValueError:
            return False
        return True

    def _write_shards(
        self, shards: Sequence[range], compute_record: Callable[[int], ArrayRecord], task: str
    ) -> np.dtype[Any]:
        """Return the dtype of the written records."""
        first_index, *other_indices = chain.from_iterable(shards)
        first_record, total = compute_record(first_index), 1 + len(other_indices)
        dtype = _get_record_dtype(first_record)
        self._directory.mkdir(parents=True, exist_ok=True)
        if (byte_count := total * dtype.itemsize) > shutil.disk_usage(self._directory).free:
            raise RuntimeEnvironmentError(
                f"Not enough disk space: {self._directory} needs {byte_count / 1e9:.1f} GB. "
                "Free disk space, or use fewer images."
            )
        records: Iterator[ArrayRecord] = chain([first_record], map_in_order(compute_record, other_indices))
        with track_progress(task, total) as add_steps:
            for indices in shards:
                header = {"descr": dtype.descr, "fortran_order": False, "shape": (len(indices),)}
                with write_atomically(self._get_shard_path(indices[0])) as path, path.open("wb") as file:
                    npy_format.write_array_header_1_0(file, header)
                    for record in islice(records, len(indices)):
                        if _get_record_dtype(record) != dtype:
                            raise ValueError(f"expected a record of {dtype}, found {_get_record_dtype(record)}")
                        file.writelines(array.tobytes() for array in record.values())
                        add_steps(1)
        return dtype


def _get_record_dtype(record: ArrayRecord) -> np.dtype[Any]:
    return np.dtype([(key, array.dtype, array.shape) for key, array in record.items()])
