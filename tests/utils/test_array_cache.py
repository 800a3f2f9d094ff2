import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from wsoldeploy import RuntimeEnvironmentError
from wsoldeploy.utils import array_cache
from wsoldeploy.utils.array_cache import ArrayCache

DIRECTORY = Path("cache")


def create_record(index, dtype=np.int16):
    return {"matrix": np.full((2, 3), index, dtype), "half": np.array([index / 2])}


def open_cache(count=250, dtype=np.int16):
    """Return the cache, and the indices that it computed."""
    computed_indices = set()

    def compute_record(index):
        computed_indices.add(index)
        return create_record(index, dtype)

    return ArrayCache(DIRECTORY, count, compute_record, "Caching"), computed_indices


def get_shard_path(shard_index):
    (path,) = DIRECTORY.glob(f"{shard_index}-*.npy")
    return path


def test_load_batch_stacks_records_across_shards():
    cache, _ = open_cache()
    matrices, halves = cache.load_batch([249, 0, 100])
    assert len(cache) == 250
    np.testing.assert_array_equal(matrices, np.int16([np.full((2, 3), index) for index in (249, 0, 100)]), strict=True)
    assert halves.tolist() == [[124.5], [0], [50]]


def test_cache_keeps_memory_below_half_of_records():
    record_bytes = 100_000
    tracemalloc.start()
    try:
        cache = ArrayCache(DIRECTORY, 1000, lambda index: {"row": np.full(record_bytes // 2, index, np.int16)}, "")
        values = [int(cache[index]["row"][-1]) for index in range(1000)]
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert values == list(range(1000))
    assert peak_bytes < 1000 * record_bytes / 2


def test_complete_cache_computes_no_record():
    open_cache()
    cache, computed_indices = open_cache()
    assert computed_indices == set()
    assert cache[249]["half"] == 124.5


def test_cache_resumes_after_last_complete_shard():
    def fail_in_last_shard(index):
        if index == 230:
            raise KeyError(index)
        return create_record(index)

    with pytest.raises(KeyError):
        ArrayCache(DIRECTORY, 250, fail_in_last_shard, "Caching")
    cache, computed_indices = open_cache()
    assert computed_indices == set(range(200, 250))
    assert cache[199]["half"] == 99.5


@pytest.mark.parametrize("length", [0, 20, -1])
def test_cache_recomputes_truncated_shard(length):
    open_cache()
    path = get_shard_path(1)
    path.write_bytes(path.read_bytes()[:length])
    cache, computed_indices = open_cache()
    assert computed_indices == set(range(100, 200))
    assert cache[199]["half"] == 99.5


def test_cache_recomputes_shard_with_other_record_count():
    open_cache(count=230)
    assert open_cache(count=250)[1] == set(range(200, 250))


def test_complete_cache_is_read_with_stored_dtype():
    open_cache(dtype=np.float16)
    cache, _ = open_cache(dtype=np.float32)
    np.testing.assert_array_equal(cache[2]["matrix"], np.full((2, 3), 2, np.float16), strict=True)


def test_resumed_cache_recomputes_shards_with_other_dtype():
    open_cache(dtype=np.float16)
    get_shard_path(2).unlink()
    cache, computed_indices = open_cache(dtype=np.float32)
    assert computed_indices == set(range(250))
    np.testing.assert_array_equal(cache[2]["matrix"], np.full((2, 3), 2, np.float32), strict=True)


def test_cache_ignores_shards_of_other_release(monkeypatch):
    open_cache()
    monkeypatch.setattr(array_cache, "__version__", "99.0")
    assert open_cache()[1] == set(range(250))


def test_cache_rejects_records_with_different_dtypes():
    with pytest.raises(ValueError, match="expected a record of"):
        ArrayCache(DIRECTORY, 2, lambda index: create_record(index, (np.int16, np.float16)[index]), "Caching")
    assert list(DIRECTORY.iterdir()) == []


def test_cache_checks_disk_space_before_writing():
    with pytest.raises(RuntimeEnvironmentError, match=r"Not enough disk space: cache needs 800000\.0 GB"):
        ArrayCache(DIRECTORY, 10**6, lambda _: {"row": np.broadcast_to(0.0, (10**4, 10**4))}, "Caching")
