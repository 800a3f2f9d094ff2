"""The rewrite of a ReLU convolutional network to static int8, for CPUs.

Unlike a matrix product, a convolution is faster only if its input stays in int8 from one layer to the next. That needs
each channel's range in advance, which export records on the node that produces it.

When the rewrite changes, increment `_INT8_VERSION` in `model_file.py`.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from wsoldeploy.inference.graph.editor import ORT_DOMAIN, GraphEditor
from wsoldeploy.vision.types import FloatArray

RANGE_KEY = "wsoldeploy.output_range"

_MIN_CONVOLUTION_COUNT = 8  # a head has fewer
_MIN_INPUT_CHANNEL_COUNT = 16  # excludes the first layer, which is sensitive and gains nothing
_BALANCE_EXPONENT, _MIN_RELATIVE_PEAK = 0.6, 0.01


class _Layer(NamedTuple):
    """A convolution with the per-channel affine operators that follow it, or a residual sum; and any ReLU after it."""

    node: onnx.NodeProto
    input_names: list[str]
    output_name: str
    gain: FloatArray | float = 1
    bias: FloatArray | float = 0


class _QuantizedTensor(NamedTuple):
    """It holds the float tensor divided by `divisors`, in steps of `scale`."""

    names: list[str]  # of itself, its scale and its zero point
    scale: float
    divisors: FloatArray  # per channel


def list_convolution_tensors(editor: GraphEditor) -> list[str]:
    """Return the names of the tensors whose ranges the rewrite needs."""
    return list(
        dict.fromkeys(name for layer in _find_layers(editor) for name in (*layer.input_names, layer.output_name))
    )


def quantize_convolutions(editor: GraphEditor, weight_bits: int) -> None:
    """Each output is also converted back under its original name. The editor removes the unused conversions."""
    if not (ranges := {name: values.reshape(2, -1) for name, values in editor.read_annotations(RANGE_KEY).items()}):
        return
    layers, tensors = {layer.output_name: layer for layer in _find_layers(editor)}, {}
    for name, divisors in _compute_divisors(layers.values(), ranges).items():
        low, high = (ranges[name] / divisors).min(initial=0), (ranges[name] / divisors).max(initial=1e-6)
        scale, zero_point = (
            np.array((high - low) / 255, np.float32),
            np.array(round(255 * low / (low - high)), np.uint8),
        )
        names = [f"{name}_quantized", editor.add_constant(scale), editor.add_constant(zero_point)]
        tensors[name] = _QuantizedTensor(names, float(scale), divisors)
    for name, output in tensors.items():
        balanced, divisors_name = f"{name}_balanced", editor.add_constant(output.divisors[:, None, None])
        if not (layer := layers.get(name)):
            quantization = helper.make_node("QuantizeLinear", [balanced, *output.names[1:]], output.names[:1])
            editor.insert_after(name, [helper.make_node("Div", [name, divisors_name], [balanced]), quantization])
            continue
        node = _create_quantized_node(editor, layer, [tensors[key] for key in layer.input_names], output, weight_bits)
        dequantization = helper.make_node("DequantizeLinear", output.names, [balanced])
        editor.replace_node([node, dequantization, helper.make_node("Mul", [balanced, divisors_name], [name])])


def _compute_divisors(layers: Iterable[_Layer], ranges: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
    """Balance the channels, since the smaller ones would get few of the 256 levels. The terms of a sum must agree."""
    groups = {name: {name} for name in ranges}
    for layer in (layer for layer in layers if layer.node.op_type == "Add"):
        group = groups[layer.output_name].union(*(groups[name] for name in layer.input_names))
        groups |= dict.fromkeys(group, group)
    peaks = {name: np.abs([ranges[member] for member in group]).max(axis=(0, 1)) for name, group in groups.items()}
    return {
        name: (values / values.max(initial=1e-6)).clip(min=_MIN_RELATIVE_PEAK) ** _BALANCE_EXPONENT
        for name, values in peaks.items()
    }


def _find_layers(editor: GraphEditor) -> list[_Layer]:
    layers: dict[str, _Layer] = {}  # by output name
    rectified_count = 0
    for node in editor.nodes:
        if node.op_type == "Conv" and all(name in editor.constants for name in node.input[1:]):
            dimensions = editor.constants[node.input[1]].dims
            if len(dimensions) != 4 or dimensions[1] < _MIN_INPUT_CHANNEL_COUNT:
                continue
            layer = _fuse_affine_operators(editor, node)
        elif node.op_type == "Add" and _is_residual_sum(node, layers):
            layer = _Layer(node, list(node.input), node.output[0])
        else:
            continue
        for relu in editor.match_chain(layer.output_name, ["Relu"]):
            layer, rectified_count = layer._replace(output_name=relu.output[0]), rectified_count + 1
        layers[layer.output_name] = layer
    return list(layers.values()) if rectified_count >= _MIN_CONVOLUTION_COUNT else []


def _is_residual_sum(node: onnx.NodeProto, layers: Mapping[str, _Layer]) -> bool:
    """The shortcut of a stage's first block may come from outside the layers, as the input of one of them."""
    shortcuts = {name for layer in layers.values() for name in (layer.output_name, *layer.input_names)}
    return node.input[0] in layers and node.input[1] in shortcuts


def _fuse_affine_operators(editor: GraphEditor, convolution: onnx.NodeProto) -> _Layer:
    """Fuse a batch normalization, which is exported as one node, or as a product and a sum if it is frozen."""
    channel_count, name = editor.constants[convolution.input[1]].dims[0], convolution.output[0]
    gain = np.ones(channel_count, np.float32)
    bias = editor.get_constant(convolution.input[2]) if convolution.input[2:] else 0 * gain
    while (node := editor.get_sole_consumer(name)) and editor.constants.keys() >= set(node.input[1:]):
        operands = [editor.get_constant(operand) for operand in node.input[1:]]
        is_per_channel = len(operands) == 1 and operands[0].shape[-3:] == (channel_count, 1, 1)
        if node.op_type == "BatchNormalization":
            scale, shift, mean, variance = operands
            epsilon = next((attribute.f for attribute in node.attribute if attribute.name == "epsilon"), 1e-5)
            factor = scale / np.sqrt(variance + epsilon)
            gain, bias = gain * factor, (bias - mean) * factor + shift
        elif node.op_type == "Mul" and is_per_channel:
            gain, bias = gain * operands[0].ravel(), bias * operands[0].ravel()
        elif node.op_type == "Add" and is_per_channel:
            bias = bias + operands[0].ravel()
        else:
            break
        name = node.output[0]
    return _Layer(convolution, convolution.input[:1], name, gain, bias)


def _create_quantized_node(
    editor: GraphEditor, layer: _Layer, inputs: list[_QuantizedTensor], output: _QuantizedTensor, weight_bits: int
) -> onnx.NodeProto:
    """An output range that starts at 0 clips like the layer's ReLU."""
    input_names, (output_name, *output_constants) = [name for tensor in inputs for name in tensor.names], output.names
    if layer.node.op_type == "Add":
        return helper.make_node("QLinearAdd", [*input_names, *output_constants], [output_name], domain=ORT_DOMAIN)
    weights = editor.get_constant(layer.node.input[1])
    group_count = len(inputs[0].divisors) // weights.shape[1]
    input_divisors = inputs[0].divisors.reshape(group_count, -1).repeat(len(weights) // group_count, axis=0)
    weights = weights * (input_divisors * (layer.gain / output.divisors)[:, None])[..., None, None]
    bias = layer.bias / output.divisors / inputs[0].scale
    scales = np.abs(weights).max(axis=(1, 2, 3)) / (2 ** (weight_bits - 1) - 1)
    # A channel whose weights have decayed to almost zero still needs its bias to fit into 32 bits.
    scales = np.maximum(scales, np.abs(bias) / 2**30).clip(min=1e-20).astype(np.float32)
    constants = (weights.T / scales).T.round().astype(np.int8), scales, np.zeros(len(weights), np.int8)
    bias_name = editor.add_constant((bias / scales).round().astype(np.int32))
    input_names += [*map(editor.add_constant, constants), *output_constants, bias_name]
    node = helper.make_node("QLinearConv", input_names, [output_name])
    node.attribute.extend(layer.node.attribute)
    return node
