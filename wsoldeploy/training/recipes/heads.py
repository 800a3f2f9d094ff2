"""Building a class-agnostic model from the head of another one: at another input size, or distilled."""

import shutil
from collections.abc import Sequence

from wsoldeploy import __version__
from wsoldeploy.data.samples import VerifiedSample, get_fingerprints
from wsoldeploy.inference.graph.serialization import SerializedModel
from wsoldeploy.inference.model_file import load_model_file
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.nn.devices import resolve_torch_device
from wsoldeploy.nn.pretrained import get_hub_repository
from wsoldeploy.pseudo_labels.base import create_source
from wsoldeploy.pseudo_labels.cache import generate_pseudo_labels
from wsoldeploy.pseudo_labels.config import SourceConfig
from wsoldeploy.training.datasets.base import TrainingContext
from wsoldeploy.training.export.model import ModelMetadata, export_model
from wsoldeploy.training.methods.base import ScheduleConfig
from wsoldeploy.training.methods.objects import ObjectsOptions
from wsoldeploy.training.methods.pretrained_head import PRETRAINED_OUT_BLOCKS, load_pretrained_head
from wsoldeploy.training.recipes.distillation import DistilledObjects
from wsoldeploy.training.recipes.schemas import DistillationTable, HeadTable, ModelRecipe
from wsoldeploy.training.trainer import Trainer
from wsoldeploy.training.validation import Validator, create_validation_samples
from wsoldeploy.utils.cache import compute_cache_key, get_cache_directory
from wsoldeploy.utils.errors import InputError
from wsoldeploy.utils.locks import lock_directory
from wsoldeploy.utils.sampling import subsample_evenly


def build_from_head(
    recipe: ModelRecipe,
    table: HeadTable,
    photos: Sequence[VerifiedSample],
    distillation: DistillationTable | None = None,
) -> SerializedModel:
    model_file, device = load_model_file(table.model), resolve_torch_device("auto")
    manifest = model_file.manifest
    if manifest.method != DistilledObjects.method_name:
        raise InputError(f"'head.model' {table.model} has the method {manifest.method}, not objects.")
    options = ObjectsOptions(
        backbone=manifest.backbone,
        input_size=table.size,
        out_blocks=tuple(table.out_blocks or PRETRAINED_OUT_BLOCKS),
        scene_count=distillation.scene_count if distillation else 0,
        initial_model=table.model,
    )
    network = DistilledObjects([], options)
    network.set_token_merging(True)

    source = create_source(SourceConfig("consensus", scales=tuple(table.scales)), photos, TaskConfig(), device)
    labels = generate_pseudo_labels(source, subsample_evenly(photos, table.image_count))
    validator = Validator(network, create_validation_samples(labels, network.task))
    metadata = ModelMetadata(recipe.name, recipe.description, recipe.license, source.description)
    if distillation:
        settings = recipe.model_dump(exclude={"data_path"})
        key = compute_cache_key(__version__, model_file.sha256, settings, get_fingerprints(photos))
        directory = get_cache_directory() / "builds" / key
        schedule = ScheduleConfig(**distillation.model_dump(include={"epochs", "batch_size", "learning_rate"}))
        with lock_directory(directory, blocking=True):
            trainer = Trainer(network, schedule, TrainingContext(photos, list, directory, 0, device))
            history = trainer.fit(lambda epoch: validator.validate().metrics, directory / "state.pt")
        metadata = metadata._replace(history=history)
        shutil.rmtree(directory)
    else:
        load_pretrained_head(network.head, network.backbone, table.model)
    return export_model(validator, metadata, [] if table.embed else [get_hub_repository(manifest.backbone)])[0]
