"""Marker files, which record the command and the settings that an output directory belongs to."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from wsoldeploy import __version__
from wsoldeploy.outputs.journal import JOURNAL_FILE
from wsoldeploy.outputs.writers import WRITERS

DEFAULT_PARENT_DIRECTORY = Path("wsoldeploy-results")
RESULTS_FILE = "results.jsonl"
CONTACT_SHEET_FILE = "index.html"


class Marker(BaseModel, ABC):
    """`format_version` also covers the other files in the directory."""

    model_config = ConfigDict(serialize_by_alias=True)
    file_name: ClassVar[str]

    format_version: int = Field(default=1, ge=1, le=1)

    @classmethod
    def read_file(cls, directory: Path) -> Self | None:
        """Return None if the marker file is missing or invalid."""
        try:
            return cls.model_validate_json((directory / cls.file_name).read_bytes())
        except OSError, ValidationError:
            return None

    @abstractmethod
    def list_owned_names(self) -> list[str]:
        """Return the names of the files and subdirectories that the command may write, except the marker file."""

    @abstractmethod
    def find_conflicts(self, previous: Self, directory: Path) -> list[str]:
        """Return the settings that prevent this run from continuing in the directory of `previous`."""

    @abstractmethod
    def list_invalid_caches(self, previous: Self | None) -> list[str]:
        """Return the glob patterns of the hidden resume state that must be deleted before this run starts."""

    def is_same_command(self, previous: Self) -> bool:
        return True


class LocalizeMarker(Marker):
    """The marker of `localize`."""

    file_name = "run.json"
    _ignored_fields: ClassVar = ("format_version", "wsoldeploy", "inputs", "root", "frame_step", "use_labels")

    format_version: int = Field(default=1, ge=1, le=2)  # 2 with videos, whose lines release 0.1.0 would drop
    wsoldeploy: str = __version__
    model: str
    checksum: str
    threshold: float
    class_name: str | None
    mpp: float | None = None
    device: str
    precision: str
    inputs: list[str]
    root: str
    frame_step: int | None = Field(default=None, exclude_if=lambda value: value is None)  # None before any video
    use_labels: bool | None = Field(default=None, exclude_if=lambda value: value is None)

    def list_owned_names(self) -> list[str]:
        return [RESULTS_FILE, CONTACT_SHEET_FILE, *(writer.output_name for writer in WRITERS.values())]

    def find_conflicts(self, previous: Self, directory: Path) -> list[str]:
        changed = [key for key, value in self if value != getattr(previous, key) and key not in self._ignored_fields]
        if self.frame_step and previous.frame_step and self.frame_step != previous.frame_step:
            changed.append("frame_step")
        # Inputs may be added, and a deleted input may be omitted.
        omits_input = any(os.path.exists(path) for path in set(previous.inputs) - set(self.inputs))
        return [*changed, "inputs"] if omits_input or self.root != previous.root else changed

    def inherit_settings(self, directory: Path) -> Self:
        """Return a copy whose unset options are those of the earlier run in `directory`."""
        previous = self.read_file(directory) or self
        names = (name for name in ("frame_step", "use_labels") if getattr(self, name) is None)
        return self.model_copy(update={name: getattr(previous, name) for name in names})

    def list_invalid_caches(self, previous: Self | None) -> list[str]:
        return [] if previous else [f"{JOURNAL_FILE}*"]  # without its marker, a journal's settings are unknown


class CommandMarker(Marker):
    """The marker of `annotate`, `train` and `study`."""

    file_name = "wsoldeploy.json"

    command: str
    settings: dict[str, JsonValue]
    results: list[str]  # names that a run with other settings must not overwrite
    intermediates: list[str] = Field(default=[], alias="scratch")  # subdirectories that such a run may reuse

    def list_owned_names(self) -> list[str]:
        return [*self.results, *self.intermediates]

    def is_same_command(self, previous: Self) -> bool:
        return self.command == previous.command

    def find_conflicts(self, previous: Self, directory: Path) -> list[str]:
        has_results = any((directory / name).exists() for name in (*self.results, *previous.results))
        return self._list_changed_settings(previous) if has_results else []

    def list_invalid_caches(self, previous: Self | None) -> list[str]:
        is_resumable = previous is not None and not self._list_changed_settings(previous)
        return [] if is_resumable else [name for name in self.intermediates if name.startswith(".")]

    def _list_changed_settings(self, previous: Self) -> list[str]:
        """Ignore a setting that an earlier release did not record."""
        return [key for key, value in self.settings.items() if value != previous.settings.get(key, value)]


def list_generated_names(directory: Path, entry_names: list[str]) -> set[str]:
    """Return the names in `directory` that belong to wsoldeploy. `entry_names` is the directory's listing."""
    marker_types: tuple[type[Marker], ...] = (LocalizeMarker, CommandMarker)
    markers = (marker_type.read_file(directory) for marker_type in marker_types if marker_type.file_name in entry_names)
    return {name for marker in markers if marker for name in (marker.file_name, *marker.list_owned_names())}
