"""Slow computations in the background. The page polls for them, so no request waits for one."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from time import monotonic

from wsoldeploy.serving.demo.errors import format_error

_MAX_JOB_COUNT = 256
_POLL_TIMEOUT = 3  # seconds; without a poll, a waiting job is skipped, and a failed one may run again


@dataclass(frozen=True)
class Outcome[Value]:
    """With neither field, the job has not finished."""

    value: Value | None = None
    error: str | None = None


@dataclass
class _Job[Value]:
    function: Callable[[], Value] | None  # None once it has started
    outcome: Outcome[Value]
    poll_time: float = 0

    @property
    def is_abandoned(self) -> bool:
        return monotonic() - self.poll_time > _POLL_TIMEOUT


class JobQueue[Value]:
    """Runs one job at a time, and keeps the results of the most recently polled ones."""

    def __init__(self) -> None:
        self._jobs, self._condition = OrderedDict[Hashable, _Job[Value]](), threading.Condition()
        # Unlike an executor's thread, a daemon does not delay the exit during a download.
        threading.Thread(target=self._run_jobs, daemon=True).start()

    def get_outcome(self, key: Hashable) -> Outcome[Value]:
        with self._condition:
            return self._jobs[key].outcome if key in self._jobs else Outcome()

    def poll_job(self, key: Hashable, function: Callable[[], Value]) -> Outcome[Value]:
        """Enqueue `function` unless `key` already has a job."""
        with self._condition:
            job = self._jobs.pop(key, None)
            if job is None or (job.outcome.error and job.is_abandoned):
                job = _Job(function, Outcome())
            self._jobs[key], job.poll_time = job, monotonic()
            if len(self._jobs) > _MAX_JOB_COUNT:
                self._jobs.popitem(last=False)
            self._condition.notify()
            return job.outcome

    def _run_jobs(self) -> None:
        while True:
            with self._condition:
                while not (
                    job := next((job for job in self._jobs.values() if job.function and not job.is_abandoned), None)
                ):
                    self._condition.wait()
                function, job.function = job.function, None
            assert function
            try:
                outcome = Outcome(function())
            except Exception as error:
                outcome = Outcome(error=format_error(error))
            with self._condition:
                job.outcome, job.poll_time = outcome, monotonic()
