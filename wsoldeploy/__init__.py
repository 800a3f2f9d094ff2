"""Weakly supervised object localization, from class labels to one ONNX file."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# These libraries read their telemetry settings once, at import time.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("GRADIO_ANALYTICS_ENABLED", "False")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# httpcore2 2.19 raises OverflowError for a connection timeout of over 2**31 ms, such as one that stands for "never".
_MAX_TIMEOUT_SECONDS = 2_000_000
for _name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
    if os.environ.get(_name, "").isdecimal():
        os.environ[_name] = str(min(int(os.environ[_name]), _MAX_TIMEOUT_SECONDS))

__version__ = "0.1.0"

_EXPORTS_BY_MODULE = {
    "inference.localizer": ("Localizer",),
    "training.results": ("EpochResult", "TrainResult"),
    "utils.errors": ("ImageError", "InputError", "ModelError", "RuntimeEnvironmentError", "UsageError"),
    "utils.progress": ("Progress",),
    "vision.boxes": ("Box",),
    "vision.results": ("Result",),
    "workflows.annotate": ("AnnotateResult", "annotate"),
    "workflows.evaluate": ("Metrics", "evaluate"),
    "workflows.export": ("ExportResult", "export"),
    "workflows.train": ("train",),
}

if TYPE_CHECKING:
    from wsoldeploy.inference.localizer import Localizer as Localizer
    from wsoldeploy.training.results import EpochResult as EpochResult
    from wsoldeploy.training.results import TrainResult as TrainResult
    from wsoldeploy.utils.errors import ImageError as ImageError
    from wsoldeploy.utils.errors import InputError as InputError
    from wsoldeploy.utils.errors import ModelError as ModelError
    from wsoldeploy.utils.errors import RuntimeEnvironmentError as RuntimeEnvironmentError
    from wsoldeploy.utils.errors import UsageError as UsageError
    from wsoldeploy.utils.progress import Progress as Progress
    from wsoldeploy.vision.boxes import Box as Box
    from wsoldeploy.vision.results import Result as Result
    from wsoldeploy.workflows.annotate import AnnotateResult as AnnotateResult
    from wsoldeploy.workflows.annotate import annotate as annotate
    from wsoldeploy.workflows.evaluate import Metrics as Metrics
    from wsoldeploy.workflows.evaluate import evaluate as evaluate
    from wsoldeploy.workflows.export import ExportResult as ExportResult
    from wsoldeploy.workflows.export import export as export
    from wsoldeploy.workflows.train import train as train
else:
    __all__ = sorted(name for names in _EXPORTS_BY_MODULE.values() for name in names)

    def __getattr__(name: str) -> object:
        """Import on first access, so that `import wsoldeploy` and `--help` load no numerical library."""
        for module_name, names in _EXPORTS_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module_name}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
