"""Processing each sample of a dataset, and collecting the images that fail."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from wsoldeploy.data.samples import Sample, VerifiedSample
from wsoldeploy.utils.errors import ImageError, InputError, convert_memory_errors
from wsoldeploy.utils.files import compute_sha256
from wsoldeploy.utils.parallel import OrderedMap, map_in_order
from wsoldeploy.utils.progress import track_progress
from wsoldeploy.vision.bit_depth import IntensityRange, describe_scaling, estimate_intensity_range, merge_statistics
from wsoldeploy.vision.images import probe_image

logger = logging.getLogger(__name__)

Failures = dict[Sample, str]  # error messages

_MAX_LOGGED_FAILURES = 20


def verify_samples(samples: Sequence[Sample]) -> tuple[list[VerifiedSample], Failures]:
    """Decode and hash each image once, before long-running work depends on it.

    All returned samples have one intensity range, which is estimated from the deep images among them.
    """

    def verify_sample(sample: Sample) -> VerifiedSample:
        image = probe_image(sample.path)
        return VerifiedSample(
            sample.id,
            sample.path,
            sample.labels,
            sample.group,
            sample.is_corrected,
            size=image.size,
            sha256=compute_sha256(sample.path),
            intensity_statistics=image.intensity_statistics,
        )

    verified_samples: list[VerifiedSample] = []
    failures = map_samples(samples, verify_sample, verified_samples.append, "Reading images")
    if statistics := [sample.intensity_statistics for sample in verified_samples if sample.intensity_statistics]:
        return set_intensity_range(verified_samples, estimate_intensity_range(merge_statistics(statistics))), failures
    return verified_samples, failures


def set_intensity_range(
    samples: Sequence[VerifiedSample], intensity_range: IntensityRange | None
) -> list[VerifiedSample]:
    """Replace the samples' own range with that of a training split or a model."""
    return [replace(sample, intensity_range=intensity_range) for sample in samples]


def check_intensity_range(samples: Sequence[VerifiedSample]) -> list[str]:
    """Return a warning if the samples' intensity range makes some of them black or saturated."""
    problems = [
        f"{sample.id!r}: {remark}"
        for sample in samples
        if sample.intensity_statistics
        and sample.intensity_range
        and (remark := describe_scaling(sample.intensity_statistics, sample.intensity_range))
    ]
    if not problems:
        return []
    return [
        f"{len(problems)} images are on another intensity scale than the rest, and become black or saturated. "
        f"The first is {problems[0]}. Convert all images to one scale."
    ]


def map_samples[Output](
    samples: Sequence[Sample],
    function: Callable[[Sample], Output],
    on_output: Callable[[Output], None],
    task: str,
    map_function: OrderedMap = map_in_order,
) -> Failures:
    """Run `function` in parallel, and pass its outputs to `on_output` in order. Return the samples that failed.

    Raises:
        InputError: `function` raised `ImageError` for every sample.
    """

    def try_sample(sample: Sample) -> Output | ImageError:
        try:
            with convert_memory_errors():
                return function(sample)
        except ImageError as error:
            return error

    failures = {}
    with track_progress(task, len(samples)) as add_steps:
        for sample, output in zip(samples, map_function(try_sample, samples), strict=True):
            if isinstance(output, ImageError):
                failures[sample] = str(output)
            else:
                on_output(output)
            add_steps(1)
    messages = [f"{str(sample.path)!r}: {error}" for sample, error in list(failures.items())[:_MAX_LOGGED_FAILURES]]
    if failures and len(failures) == len(samples):
        raise InputError(f"All {len(failures)} images failed. The first is {messages[0]}.")
    for message in messages:
        logger.warning("Skipped %s", message)
    if len(failures) > len(messages):
        logger.warning("Skipped %d more images", len(failures) - len(messages))
    return failures
