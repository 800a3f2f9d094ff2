"""Export of torch modules to ONNX."""

import logging
import warnings
from collections.abc import Mapping, Sequence

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from wsoldeploy.inference.runtime import BATCH_AXIS_NAME

_OPSET_VERSION = 20  # the first with a GELU operator


def export_image_model(
    module: nn.Module, input_size: int, optional_inputs: Mapping[str, Tensor], output_names: Sequence[str]
) -> onnx.ModelProto:
    """Export a module that takes a batch of images and then `optional_inputs`, whose values become the defaults."""
    example_inputs = {"images": torch.zeros(2, input_size, input_size, 3, dtype=torch.uint8), **optional_inputs}
    model = export_module(module, example_inputs, {0: BATCH_AXIS_NAME}, output_names)
    # An initializer with the name of an input is that input's default.
    model.graph.initializer.extend(
        numpy_helper.from_array(value.numpy(), name) for name, value in optional_inputs.items()
    )
    return model


def export_module(
    module: nn.Module, example_inputs: Mapping[str, Tensor], dynamic_axes: dict[int, str], output_names: Sequence[str]
) -> onnx.ModelProto:
    """`dynamic_axes` applies to the first input."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    # Folding a frozen backbone's batch norms would make its weights differ from the Hub's. Runtimes fold them.
    has_batch_norm = any(isinstance(child, nn.BatchNorm2d) for child in getattr(module, "backbone", module).modules())
    with warnings.catch_warnings(action="ignore"):  # the exporter warns about torch internals
        program = torch.onnx.export(
            module.eval(),
            tuple(example_inputs.values()),
            input_names=list(example_inputs),
            output_names=output_names,
            dynamic_shapes=(dynamic_axes, *[None] * (len(example_inputs) - 1)),
            opset_version=_OPSET_VERSION,
            verbose=False,
            optimize=not has_batch_norm,
        )
    assert program
    model: onnx.ModelProto = program.model_proto
    # The exporter's metadata contains stack traces with local paths.
    graph = model.graph
    for message in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer, *graph.value_info):
        message.ClearField("metadata_props")
    return model
