"""Named localizers that are created on first use."""

import threading
from collections.abc import Sequence
from pathlib import Path

from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.inference.model_file import ModelFile, list_built_in_models, load_model_file
from wsoldeploy.serving.limits import MAX_WINDOW_COUNT
from wsoldeploy.utils.constants import DEFAULT_MODEL, Device


class ModelPool:
    """Holds `models`, followed by the built-in models. Clients select by name, and never see a path."""

    def __init__(self, models: Sequence[str | Path], device: Device = "auto") -> None:
        built_in_names = list(dict.fromkeys([DEFAULT_MODEL, *list_built_in_models()]))
        self.model_files: dict[str, ModelFile] = {}
        for model in dict.fromkeys([*map(str, models), *built_in_names]):
            model_file = load_model_file(model)
            name = model_file.manifest.name
            while model not in built_in_names and (name in self.model_files or name in built_in_names):
                name += "+"
            self.model_files[name] = model_file
        self.default_name = next(iter(self.model_files))
        self._device, self._localizers = device, dict[str, Localizer]()
        self._locks = {name: threading.Lock() for name in self.model_files}

    def get_localizer(self, name: str) -> Localizer:
        with self._locks[name]:
            if name not in self._localizers:
                self._localizers[name] = Localizer(
                    self.model_files[name], device=self._device, most_windows=MAX_WINDOW_COUNT
                )
            return self._localizers[name]
