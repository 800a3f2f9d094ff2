"""The configuration of a training run. All defaults that depend on the dataset or the method are resolved here."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from wsoldeploy.data.dataset import TRAINING_SPLITS, Dataset
from wsoldeploy.data.task_options import TaskOptions
from wsoldeploy.nn.devices import resolve_torch_device
from wsoldeploy.pseudo_labels.config import SourceConfig, parse_source_configs
from wsoldeploy.pseudo_labels.corrections import Corrections
from wsoldeploy.pseudo_labels.registry import (
    ANOMALY_SOURCE,
    DEFAULT_SOURCE,
    MULTI_LABEL_SOURCE,
    PATCH_SOURCE,
    TUMOR_SOURCE,
)
from wsoldeploy.training.methods import registry
from wsoldeploy.training.methods.base import Method, MethodOptions, ScheduleConfig
from wsoldeploy.training.presets import resolve_preset
from wsoldeploy.training.recipes.schemas import read_method_recipe
from wsoldeploy.utils.arguments import parse_names, reject_arguments, validate_ranges
from wsoldeploy.utils.constants import DEFAULT_VALIDATION_FRACTION, Device, PresetName, StrPath
from wsoldeploy.utils.errors import InputError, format_validation_error


@dataclass(frozen=True)
class MethodConfig:
    name: str  # of the method, or of the recipe file
    method_class: type[Method[Any]]
    schedule: ScheduleConfig
    options: MethodOptions

    @classmethod
    def from_defaults(cls, method_name: str) -> MethodConfig:
        method_class = registry.load_method_class(method_name)
        return cls(method_name, method_class, method_class.default_schedule, method_class.options_class())

    def get_settings(self) -> dict[str, Any]:
        """Return the values that a recipe can override, by key."""
        options = self.options.model_dump()
        return self.schedule.model_dump() | {
            key: options[key] for key in options if key not in self.options.derived_keys
        }

    def apply_overrides(self, overrides: Mapping[str, Any]) -> MethodConfig:
        """None in `overrides` keeps the current value."""
        settings, overrides = self.get_settings(), {key: value for key, value in overrides.items() if value is not None}
        if "backbone" in overrides and "backbone" not in settings:
            raise InputError(f"`backbone` does not apply to {self.name}, whose backbone is fixed.")
        if unknown_keys := sorted(set(overrides) - set(settings)):
            raise InputError(f"{self.name} has no setting '{unknown_keys[0]}'. Its settings are {', '.join(settings)}.")
        settings |= overrides
        try:
            schedule = ScheduleConfig(**{key: settings.pop(key) for key in ScheduleConfig.model_fields})
            return replace(self, schedule=schedule, options=self.options.model_validate(settings))
        except ValidationError as error:
            raise InputError(f"A setting of {self.name} is invalid ({format_validation_error(error)}).") from error

    def build_method(self, classes: Sequence[str], derived_values: Mapping[str, Any] | None = None) -> Method[Any]:
        """The method takes the entries of `derived_values` that its options list in `derived_keys`."""
        derived = {key: value for key, value in (derived_values or {}).items() if key in self.options.derived_keys}
        return self.method_class(classes, self.options.model_validate(self.options.model_dump() | derived))


def load_method_configs(names: Iterable[str]) -> list[MethodConfig]:
    """Each name is a method, or the path of a recipe."""
    configs = list(map(_load_method_config, names))
    if len({config.name for config in configs}) < len(configs):
        raise InputError("Two entries of `method` have the same name: remove one, or rename a recipe's file.")
    return configs


@dataclass(frozen=True)
class TrainConfig:
    methods: Sequence[MethodConfig]
    source: SourceConfig  # of the validation pseudo labels
    device: str
    task_options: TaskOptions = field(default_factory=TaskOptions)
    validation_fraction: float = DEFAULT_VALIDATION_FRACTION
    max_per_class: int | None = None
    cluster_count: int | None = None
    trial_count: int = 1  # per method
    seed: int = 0
    background_class: str | None = None
    salient_method: MethodConfig | None = None  # replaces `methods` if the positives turn out to be salient objects
    has_slides: bool = False  # whether the samples are slides, from which labeled tiles must be cut
    slide_mpp: float | None = None  # overrides their pixel size; that of the tiles is in `task_options`
    corrections: Corrections = field(default_factory=dict)
    merges_tokens: bool = True  # if the method tolerates it; the export check may still disable it

    @property
    def requires_labels(self) -> bool:
        return self.methods[0].method_class.requires_labels

    @classmethod
    def resolve(
        cls,
        dataset: Dataset,
        *,
        preset: PresetName | None = None,
        method: StrPath | Iterable[StrPath] | None = None,
        pseudo: str | None = None,
        epochs: int | None = None,
        trials: int = 1,
        clusters: int | None = None,
        val_share: float = DEFAULT_VALIDATION_FRACTION,
        per_class: int | None = None,
        seed: int = 0,
        prompts: StrPath | None = None,
        rpn_weights: StrPath | None = None,
        mpp: float | None = None,
        backbone: str | None = None,
        background: str | None = None,
        window: int | None = None,
        device: Device = "auto",
    ) -> TrainConfig:
        """Validate the arguments of `train`, and replace each None with its default for `dataset`."""
        validate_ranges(
            epochs=epochs, trials=trials, clusters=clusters, val_share=val_share, per_class=per_class, seed=seed
        )
        methods = load_method_configs(method_names := parse_names(method))
        preset, background_class = resolve_preset(
            dataset, preset=preset, method=method_names, pseudo=pseudo, background=background
        )
        is_default = not (methods or pseudo or backbone or window)
        if not methods:
            methods = [MethodConfig.from_defaults(_select_default_method(dataset, preset, background_class, pseudo))]
        source_name = pseudo or methods[0].method_class.default_source
        if is_multi_label := methods[0].method_class.method_name == registry.MULTI_LABEL_METHOD:
            # The method has no background class: an image of that class has no label.
            preset, background = "photos" if preset == "anomaly" else preset, None
            source_name = MULTI_LABEL_SOURCE if source_name == DEFAULT_SOURCE else source_name
        elif preset == "histology" and not pseudo and source_name != TUMOR_SOURCE:
            source_name = PATCH_SOURCE
        # With mask targets, the source and the method share one frozen encoder. Otherwise `backbone` is a setting.
        shares_backbone = source_name in (ANOMALY_SOURCE, PATCH_SOURCE, TUMOR_SOURCE)
        (source,) = parse_source_configs(
            "pseudo", [source_name], prompts, rpn_weights, backbone if shares_backbone else None
        )
        _validate_methods(methods, source, clusters, per_class)
        _validate_preset(methods, preset)
        overrides = {"epochs": epochs, "backbone": None if shares_backbone else backbone}
        return cls(
            methods=[config.apply_overrides(overrides) for config in methods],
            source=source,
            device=resolve_torch_device(device),
            task_options=TaskOptions(
                preset if preset == "anomaly" else source.preset, background, window, mpp, is_multi_label
            ),
            validation_fraction=val_share,
            max_per_class=per_class,
            cluster_count=clusters,
            trial_count=trials,
            seed=seed,
            background_class=background_class,
            salient_method=MethodConfig.from_defaults(registry.DEFAULT_METHOD).apply_overrides(overrides)
            if is_default and preset == "anomaly"
            else None,
        )


def _load_method_config(name: str) -> MethodConfig:
    path = Path(name).expanduser()
    recipe = read_method_recipe(path) if name.lower().endswith(".toml") else None
    method_name = (recipe.method if recipe else name).lower()
    if method_name not in registry.METHOD_NAMES:
        raise InputError(
            f"`method` must be a recipe (.toml) or one of {', '.join(registry.METHOD_NAMES)}, not {method_name!r}."
        )
    config = MethodConfig.from_defaults(method_name)
    return replace(config, name=path.name).apply_overrides(recipe.settings) if recipe else config


def _select_default_method(
    dataset: Dataset, preset: PresetName, background_class: str | None, pseudo: str | None
) -> str:
    if preset == "histology":
        is_tumor = pseudo == TUMOR_SOURCE or (background_class and pseudo != PATCH_SOURCE)
        return registry.TUMOR_METHOD if is_tumor else registry.PATCH_METHOD
    label_counts = {
        len(sample.labels) for sample in dataset.load_split(TRAINING_SPLITS).samples if sample.labels is not None
    }
    if (
        pseudo == MULTI_LABEL_SOURCE
        or max(label_counts, default=0) > 1
        or (preset == "photos" and label_counts == {0, 1})
    ):
        return registry.MULTI_LABEL_METHOD
    if preset == "anomaly":
        return registry.ANOMALY_METHOD if pseudo in (None, ANOMALY_SOURCE) else registry.DEFAULT_METHOD
    return registry.DEFAULT_METHOD if any(label_counts) else registry.DETECTOR_METHOD


def _validate_preset(methods: Sequence[MethodConfig], preset: PresetName) -> None:
    for config in methods:
        method_name = config.method_class.method_name
        if preset == "anomaly" and method_name not in (registry.ANOMALY_METHOD, registry.DEFAULT_METHOD):
            raise InputError(
                f"`preset` anomaly trains the method {registry.ANOMALY_METHOD} or {registry.DEFAULT_METHOD}, "
                f"not {config.name}."
            )
        if preset != "anomaly" and method_name == registry.ANOMALY_METHOD:
            raise InputError(f"`method` {config.name} needs `preset` anomaly, not {preset}.")


def _validate_methods(
    methods: Sequence[MethodConfig], source: SourceConfig, clusters: int | None, per_class: int | None
) -> None:
    for config in methods:
        default_source = SourceConfig(config.method_class.default_source)
        if default_source.preset != source.preset:
            mask_source = source if source.target_type == "mask" else default_source
            raise InputError(
                f"`method` {config.name} cannot be validated with the source {source.name}. The method "
                f"{mask_source.name} and the source {mask_source.name} require each other; "
                f"`preset` {mask_source.preset} selects both."
            )
        exclusive_names = {default_source.name, source.name} & {MULTI_LABEL_SOURCE, PATCH_SOURCE, TUMOR_SOURCE}
        if exclusive_names and default_source.name != source.name:
            raise InputError(
                f"`method` {config.name} cannot be validated with the source {source.name}. The method "
                f"{min(exclusive_names)} and the source {min(exclusive_names)} require each other."
            )
    if len({config.method_class.requires_labels for config in methods}) > 1:
        raise InputError(
            f"`method` cannot combine {registry.DETECTOR_METHOD}, which uses no labels, with other methods."
        )
    if methods[0].method_class.requires_labels:
        reject_arguments(
            f"applies to images without labels, with `method` {registry.DETECTOR_METHOD}", clusters=clusters
        )
    else:
        reject_arguments(f"does not apply to {methods[0].name}, which uses no labels", per_class=per_class)
