"""The bounded queue of requests, and the threads that run the model."""

import math
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from traceback import clear_frames

from joblib import cpu_count
from starlette.exceptions import HTTPException

from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.serving.api.slides import store_slide
from wsoldeploy.serving.api.uploads import Upload
from wsoldeploy.serving.limits import MAX_QUEUE_SIZE, ApiLimits, validate_pixel_count
from wsoldeploy.utils.constants import MAX_CONCURRENT_PIXELS
from wsoldeploy.utils.errors import convert_memory_errors
from wsoldeploy.utils.parallel import WeightedSemaphore, create_worker_pool
from wsoldeploy.vision.images import count_decoded_pixels

_MAX_SHARED_PIXELS = MAX_CONCURRENT_PIXELS // 2  # no two larger images run at once


class WorkerPool:
    """Runs one image per core. The windows of a slide, or of the only request, run on all cores."""

    def __init__(self, localizer: Localizer, limits: ApiLimits) -> None:
        thread_count = cpu_count() + localizer.engine.extra_thread_count
        self._max_request_count = limits.max_requests or thread_count + MAX_QUEUE_SIZE
        self.localizer, self.limits = localizer, replace(limits, max_requests=self._max_request_count)
        self.request_count = 0
        self._executor = create_worker_pool(thread_count)
        self._all_core_executor = ThreadPoolExecutor(1)  # the engine starts threads only outside a worker pool
        self._pixel_semaphore = WeightedSemaphore(MAX_CONCURRENT_PIXELS)

    @contextmanager
    def admit_request(self) -> Iterator[None]:
        """Count a request from its headers to its result. Only the event loop calls this, so it needs no lock."""
        if self.request_count >= self._max_request_count:
            raise HTTPException(503, f"The queue is full: {self.request_count} requests are in progress.")
        self.request_count += 1
        try:
            yield
        finally:
            self.request_count -= 1

    def submit_upload(self, upload: Upload) -> Future[str]:
        """Return a future of the line of `results.jsonl` for `upload`."""
        return self._executor.submit(self._process_upload, upload)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
        self._all_core_executor.shutdown()

    def _process_upload(self, upload: Upload) -> str:
        try:
            return self._schedule_upload(upload)
        except Exception as error:
            # The frames hold the file and its pixels, and a future keeps them in a reference cycle.
            cause: BaseException | None = error
            while cause:
                clear_frames(cause.__traceback__)
                cause = cause.__context__
            raise

    def _schedule_upload(self, upload: Upload) -> str:
        spec, max_megapixels = self.localizer.spec, self.limits.max_megapixels
        with convert_memory_errors():
            upload.file.seek(0)
            content = upload.file.read()
        with store_slide(content, max_megapixels) if spec.task.tiling else nullcontext() as slide_path:
            if not slide_path:
                validate_pixel_count(content, max_megapixels)
            pixel_count = math.inf if slide_path else count_decoded_pixels(content, spec.decode_size)
            with self._pixel_semaphore.acquire(pixel_count):
                has_idle_cores = self.request_count == 1 or pixel_count > _MAX_SHARED_PIXELS
                if has_idle_cores and (spec.task.tiling or spec.task.multiscale):
                    return self._all_core_executor.submit(self._localize_image, slide_path or content, upload).result()
                return self._localize_image(content, upload)

    def _localize_image(self, source: Path | bytes, upload: Upload) -> str:
        threshold = upload.parameters.threshold
        with convert_memory_errors():
            prediction = self.localizer.predict_raw(source, upload.parameters.class_name)
            result = prediction.apply_threshold(self.localizer.threshold if threshold is None else threshold)
            return result.to_record(upload.name).to_json()
