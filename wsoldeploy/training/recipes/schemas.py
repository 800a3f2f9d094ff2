"""The schemas of recipes: TOML files that describe how to build a model, or that override a method's settings."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from wsoldeploy.data.text_files import read_text
from wsoldeploy.pseudo_labels.registry import DEFAULT_SOURCE
from wsoldeploy.utils.constants import MIN_WINDOW_SIZE
from wsoldeploy.utils.errors import InputError, format_exception, format_validation_error
from wsoldeploy.utils.schemas import StrictModel

_Size = Annotated[int, Field(ge=32, le=1024)]


class MethodRecipe(StrictModel):
    format_version: Literal[1]
    method: str
    settings: dict[str, Any] = Field(default_factory=dict)


class ModelRecipe(StrictModel):
    format_version: Literal[1]
    name: str
    description: str
    license: str = Field(alias="licence")
    data_path: Path = Field(alias="photos")


class PseudoLabelTable(StrictModel):
    scales: list[_Size] = Field(min_length=1)
    min_agreement: float = Field(ge=0, lt=1)
    validation_fraction: float = Field(gt=0, lt=1, alias="held_out")


class BackboneTable(StrictModel):
    name: str
    size: _Size
    out_blocks: list[PositiveInt] = Field(min_length=1, alias="taps")
    embed: bool = True  # False omits its weights, which are then downloaded on first use


class _RoundTable(StrictModel):
    scene_count: PositiveInt = Field(alias="scenes")
    epochs: PositiveInt
    learning_rate: PositiveFloat


class TrainingTable(_RoundTable):
    batch_size: PositiveInt
    seed: NonNegativeInt


class SecondRoundTable(_RoundTable):
    min_confidence: float = Field(ge=0, lt=1)
    validation_fraction: float = Field(gt=0, lt=1, alias="held_out")


class DistillationTable(_RoundTable):
    batch_size: PositiveInt
    image_count: PositiveInt = Field(alias="images")  # that select the epoch and the threshold


class ObjectsRecipe(ModelRecipe):
    pseudo_labels: PseudoLabelTable
    backbone: BackboneTable
    training: TrainingTable
    second_round: SecondRoundTable | None = None
    distillation: DistillationTable | None = None


class HeadTable(StrictModel):
    model: str  # a class-agnostic model, whose head is reused
    size: _Size
    out_blocks: list[PositiveInt] | None = Field(default=None, alias="taps")  # None for those of the built-in models
    scales: list[_Size] = Field(min_length=1)
    image_count: PositiveInt = Field(alias="images")  # that select the threshold
    embed: bool = True


class HeadRecipe(ModelRecipe):
    head: HeadTable


class ClassifierTable(StrictModel):
    name: str
    pseudo: str = DEFAULT_SOURCE
    scales: list[_Size] = Field(default_factory=list)  # replaces `pseudo` by the votes of LOST and TokenCut
    outlines: Literal["objects", "objects-fast", "objects-large"] | None = None  # None outlines with the CAM itself
    image_count: PositiveInt | None = Field(default=None, alias="images")  # that select the threshold; None uses all
    embed: bool = True


class ClassifierRecipe(ModelRecipe):
    classifier: ClassifierTable


class HistologyTable(StrictModel):
    """The arguments of `train` with the histology preset."""

    mpp: PositiveFloat | None = None
    background: str | None = None
    window: int | None = Field(default=None, ge=MIN_WINDOW_SIZE)
    backbone: str | None = None
    epochs: PositiveInt | None = None
    per_class: int | None = Field(default=None, ge=3)
    seed: NonNegativeInt = 0
    embed: bool = True


class HistologyRecipe(ModelRecipe):
    histology: HistologyTable


def read_method_recipe(path: Path) -> MethodRecipe:
    return _read_toml(path, MethodRecipe.model_validate)


def read_model_recipe(path: Path, data_path: Path | None = None) -> ModelRecipe:
    """`data_path` overrides the recipe's `photos`, which is relative to the recipe."""
    recipe = _read_toml(path, _parse_model_recipe)
    data_path = data_path or path.parent / recipe.data_path.expanduser()
    if not data_path.exists():
        raise InputError(f"The recipe's data {data_path} does not exist: pass a dataset as `calibrate`.")
    return recipe.model_copy(update={"data_path": data_path})


def _read_toml[Recipe](path: Path, parse_recipe: Callable[[dict[str, Any]], Recipe]) -> Recipe:
    if not path.is_file():
        raise InputError(f"The recipe {path} does not exist.")
    try:
        return parse_recipe(tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML ({format_exception(error)}).") from error
    except ValidationError as error:
        raise InputError(f"{path} is not a valid recipe ({format_validation_error(error)}).") from error


def _parse_model_recipe(tables: dict[str, Any]) -> ModelRecipe:
    if "method" in tables:
        raise InputError("This recipe holds a method's settings: pass it to train as `method`.")
    classes: dict[str, type[ModelRecipe]] = {
        "classifier": ClassifierRecipe,
        "head": HeadRecipe,
        "histology": HistologyRecipe,
    }
    recipe_class = next((classes[name] for name in classes if name in tables), ObjectsRecipe)
    return recipe_class.model_validate(tables)
