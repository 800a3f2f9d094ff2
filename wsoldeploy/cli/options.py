"""The arguments and options that several commands share. Their parameters are named as in the Python API."""

from pathlib import Path
from typing import Annotated, Any

import typer

from wsoldeploy.pseudo_labels.registry import SOURCE_NAMES
from wsoldeploy.utils.constants import PARAMETER_RANGES, Device, Precision

SOURCE_LIST = ", ".join(SOURCE_NAMES)
MODEL_HELP = "A built-in name, an .onnx file, or hf:owner/repo[@revision]."


def create_range_option(name: str, help_text: str) -> Any:
    minimum, maximum = PARAMETER_RANGES[name]
    return typer.Option(min=minimum, max=maximum, help=help_text)


Data = Annotated[
    Path, typer.Argument(metavar="DATA", help="Class directories, a label table, benchmark metadata, GlaS, or a fold.")
]
Images = Annotated[
    Path | None, typer.Option(help="The directory to which the paths in a table or metadata are relative.")
]
Prompts = Annotated[Path | None, typer.Option(help="For clip: a table with the columns label and prompt.")]
RpnWeights = Annotated[Path | None, typer.Option(help="For rpn: Faster R-CNN weights.  [default: torchvision's]")]
ClassName = Annotated[
    str | None, typer.Option("--class", help="The class to localize.  [default: the highest-scoring class]")
]
DeviceOption = Annotated[Device, typer.Option(help="auto uses CUDA if it works.")]
PrecisionOption = Annotated[Precision, typer.Option(help="auto uses int8 on a CPU, and half on a GPU.")]
Threshold = Annotated[float | None, typer.Option(help="From 0 to 1.  [default: stored in the model]")]
Mpp = Annotated[float | None, typer.Option(help="Microns per pixel. Overrides the files' own value.")]
Background = Annotated[
    str | None,
    typer.Option(help="The class whose images have no foreground, or none.  [default: inferred from the names]"),
]
Window = Annotated[
    int | None,
    create_range_option(
        "window", "For tiles and defects: the window side in pixels. By default, it depends on the images."
    ),
]
Epochs = Annotated[int | None, create_range_option("epochs", "The number of epochs. By default, each method's own.")]
ValidationFraction = Annotated[
    float, create_range_option("val_share", "The fraction of images for validation, if DATA has no validation split.")
]
PerClass = Annotated[int | None, create_range_option("per_class", "The maximum number of training images per class.")]
Seed = Annotated[int, create_range_option("seed", "The same seed gives the same model on the same CPU.")]
DemoModels = Annotated[
    list[str] | None, typer.Option("--model", help="A model to list before the built-in ones. Can be repeated.")
]
DemoExamples = Annotated[
    list[Path] | None,
    typer.Option("--example", exists=True, dir_okay=False, help="An example image to list first. Can be repeated."),
]
Public = Annotated[bool, typer.Option("--public", help="Make a new repository public.")]
Replace = Annotated[bool, typer.Option("--replace", help="Write into an existing repository.")]
