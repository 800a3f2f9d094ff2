"""Building a model from a recipe."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from wsoldeploy import __version__
from wsoldeploy.data.dataset import CALIBRATION_SPLITS, load_dataset, load_training_dataset
from wsoldeploy.data.files import find_images
from wsoldeploy.data.samples import Sample, VerifiedSample, get_fingerprints
from wsoldeploy.data.verification import verify_samples
from wsoldeploy.inference.graph.serialization import SerializedModel, load_graph, serialize_model
from wsoldeploy.inference.model_file import load_model_file
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.nn.devices import resolve_torch_device
from wsoldeploy.nn.pretrained import get_hub_repository
from wsoldeploy.pseudo_labels.base import create_source
from wsoldeploy.pseudo_labels.cache import generate_pseudo_labels
from wsoldeploy.pseudo_labels.config import SourceConfig, parse_source_configs
from wsoldeploy.pseudo_labels.semantic.instances import FOREGROUND_MODEL
from wsoldeploy.training.config import MethodConfig, TrainConfig
from wsoldeploy.training.data_splits import MAX_VALIDATION_COUNT, DataSplits
from wsoldeploy.training.export.conversion import Calibration, calibrate_and_export
from wsoldeploy.training.export.model import ModelMetadata
from wsoldeploy.training.methods.named_objects import NamedObjects
from wsoldeploy.training.methods.network import LocalizationNetwork
from wsoldeploy.training.methods.timm_cam import load_timm_cam
from wsoldeploy.training.pipeline import run_training
from wsoldeploy.training.preparation import prepare_training
from wsoldeploy.training.recipes.heads import build_from_head
from wsoldeploy.training.recipes.schemas import (
    ClassifierRecipe,
    DistillationTable,
    HeadRecipe,
    HeadTable,
    HistologyRecipe,
    ModelRecipe,
    ObjectsRecipe,
)
from wsoldeploy.utils.arguments import reject_arguments
from wsoldeploy.utils.cache import compute_cache_key, get_cache_directory, get_cached_file
from wsoldeploy.utils.constants import StrPath
from wsoldeploy.utils.errors import InputError
from wsoldeploy.utils.sampling import subsample_evenly


def build_recipe(recipe: ModelRecipe, images: StrPath | None) -> SerializedModel:
    if isinstance(recipe, ClassifierRecipe):
        return _convert_classifier(recipe, images)
    if isinstance(recipe, HistologyRecipe):
        table = recipe.histology
        if table.backbone and not table.embed:
            raise InputError("A named histology backbone is always stored in the model: remove 'embed = false'.")
        dataset = load_training_dataset(recipe.data_path, images)
        config = TrainConfig.resolve(dataset, preset="histology", **table.model_dump(exclude={"embed"}))
        config, splits = prepare_training(dataset, config)
        return _train_in_cache(recipe, splits, config, embeds_backbone=table.embed)
    reject_arguments("does not apply to this recipe, which takes a plain directory", images=images)
    if isinstance(recipe, HeadRecipe):
        return build_from_head(recipe, recipe.head, _verify_photos(recipe))
    assert isinstance(recipe, ObjectsRecipe)
    photos = _verify_photos(recipe)
    if recipe.distillation:
        return _distill_objects_model(recipe, recipe.distillation, photos)
    return _build_objects_model(recipe, photos)


def _distill_objects_model(
    recipe: ObjectsRecipe, distillation: DistillationTable, photos: Sequence[VerifiedSample]
) -> SerializedModel:
    backbone = recipe.backbone
    teacher_path = _cache_model(recipe, photos, {"second_round"}, lambda: _build_objects_model(recipe, photos))
    table = HeadTable(
        model=str(teacher_path),
        size=backbone.size,
        taps=backbone.out_blocks,
        scales=recipe.pseudo_labels.scales,
        images=distillation.image_count,
        embed=backbone.embed,
    )
    return build_from_head(recipe, table, photos, distillation)


def _cache_model(
    recipe: ObjectsRecipe,
    photos: Sequence[VerifiedSample],
    table_names: set[str],
    build_model: Callable[[], SerializedModel],
) -> Path:
    """Return the path of an intermediate model, which depends on the first round's tables and on `table_names`."""
    settings = recipe.model_dump(include={"pseudo_labels", "backbone", "training", *table_names})
    key = compute_cache_key(__version__, settings, sorted(get_fingerprints(photos)))
    # A directory is locked while its file is built, and building the teacher caches the first round.
    directory_name = "teachers" if table_names else "builds"
    return get_cached_file(f"{directory_name}/{key}.onnx", lambda: build_model().content)


def _build_objects_model(recipe: ObjectsRecipe, photos: Sequence[VerifiedSample]) -> SerializedModel:
    table, second_round = recipe.pseudo_labels, recipe.second_round
    config = _create_objects_config(recipe, SourceConfig("consensus", scales=tuple(table.scales)))

    def train_first_round() -> SerializedModel:
        splits = _split_confident_photos(recipe, photos, config, table.min_agreement, table.validation_fraction)
        return _train_in_cache(recipe, splits, config, embeds_backbone=recipe.backbone.embed)

    if not second_round:
        return train_first_round()
    first_round_path = _cache_model(recipe, photos, set(), train_first_round)
    second_config = _create_objects_config(
        recipe,
        SourceConfig("instances"),
        initial_model=FOREGROUND_MODEL,
        first_round_model=str(first_round_path),
        **second_round.model_dump(include={"scene_count", "epochs", "learning_rate"}, by_alias=False),
    )
    splits = _split_confident_photos(
        recipe, photos, second_config, second_round.min_confidence, second_round.validation_fraction
    )
    return _train_in_cache(recipe, splits, second_config, embeds_backbone=recipe.backbone.embed)


def _convert_classifier(recipe: ClassifierRecipe, images: StrPath | None) -> SerializedModel:
    table, samples = recipe.classifier, load_dataset(recipe.data_path, images).load_split(CALIBRATION_SPLITS).samples
    (source,) = parse_source_configs("pseudo", [table.pseudo])
    source = SourceConfig("consensus", scales=tuple(table.scales)) if table.scales else source
    calibration = Calibration(subsample_evenly(samples, table.image_count or len(samples)), source)
    metadata = ModelMetadata(recipe.name, recipe.description, recipe.license)
    cam = load_timm_cam(table.name)
    network: LocalizationNetwork = cam
    backbone_names = [table.name]
    if table.outlines:
        network = NamedObjects(cam.backbone.classifier, table.name, cam.classes, table.outlines)
        network.set_token_merging(True)
        backbone_names.append(network.backbone.outliner.name)
    hub_repositories = [] if table.embed else list(map(get_hub_repository, backbone_names))
    return calibrate_and_export(network, calibration, metadata, hub_repositories)


def _train_in_cache(
    recipe: ModelRecipe, splits: DataSplits, config: TrainConfig, *, embeds_backbone: bool
) -> SerializedModel:
    """Train in a cache directory, from which an interrupted build resumes."""
    key = compute_cache_key(
        __version__, recipe.model_dump(exclude={"data_path"}), config.source.name, get_fingerprints(splits.all_samples)
    )
    work_directory = get_cache_directory() / "builds" / key
    result = run_training(recipe.name, splits, config, work_directory)
    manifest = result.manifest.model_copy(update={"description": recipe.description, "license": recipe.license})
    hub_repositories = [] if embeds_backbone else [get_hub_repository(manifest.backbone)]
    model = serialize_model(load_graph(load_model_file(result.model_path)), manifest, hub_repositories)
    shutil.rmtree(work_directory)
    return model


def _create_objects_config(recipe: ObjectsRecipe, source: SourceConfig, **settings: object) -> TrainConfig:
    backbone, training = recipe.backbone, recipe.training
    overrides = {"backbone": backbone.name, "input_size": backbone.size, "out_blocks": backbone.out_blocks}
    overrides |= {"scene_count": training.scene_count, **training.model_dump(exclude={"scene_count", "seed"})}
    method = MethodConfig.from_defaults("objects").apply_overrides(overrides | settings)
    method.build_method([])  # rejects an invalid backbone before the pseudo labels take minutes
    return TrainConfig(
        [method], source, resolve_torch_device("auto"), seed=training.seed, merges_tokens=not recipe.distillation
    )


def _verify_photos(recipe: ModelRecipe) -> list[VerifiedSample]:
    """Return one copy of each photo."""
    inputs = find_images([Path(recipe.data_path)])
    samples, failures = verify_samples([Sample(path, inputs.root / path) for path in inputs.paths])
    for sample, message in failures.items():
        raise InputError(f"{sample.path} cannot be read ({message}): remove or replace it.")
    return list({sample.sha256: sample for sample in samples}.values())


def _split_confident_photos(
    recipe: ObjectsRecipe,
    photos: Sequence[VerifiedSample],
    config: TrainConfig,
    min_confidence: float,
    validation_fraction: float,
) -> DataSplits:
    labels = generate_pseudo_labels(create_source(config.source, photos, TaskConfig(), config.device), photos)
    samples = [label.sample for label in labels if label.box and label.confidence > min_confidence]
    samples = [samples[index] for index in np.random.default_rng(config.seed).permutation(len(samples))]
    validation_count = min(MAX_VALIDATION_COUNT, round(validation_fraction * len(samples)))
    if not 0 < validation_count < len(samples):
        raise InputError(
            f"The source {config.source.name} is confident on {len(samples)} of the {len(photos)} distinct photos in "
            f"{recipe.data_path}, which is too few for a training and a validation split."
        )
    return DataSplits([], samples[validation_count:], samples[:validation_count])
