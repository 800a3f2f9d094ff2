"""The rewrite of a float32 graph to int8, for CPUs: dynamic for matrix products, and static for `convolutions`.

A few channels of a transformer's activations are outliers, and a per-tensor scale would round the others to zero.
Export therefore records each input channel's peak on its MatMul, and the rewrite moves half of the imbalance into
the weights (SmoothQuant, Xiao et al., ICML 2023).

When the rewrite changes, increment `_INT8_VERSION` in `model_file.py`.
"""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import onnx
from joblib import cpu_count
from onnx import helper

from wsoldeploy.inference.graph.convolutions import (
    RANGE_KEY,
    list_convolution_tensors,
    quantize_convolutions,
)
from wsoldeploy.inference.graph.editor import MIN_WEIGHT_SIZE, ORT_DOMAIN, GraphEditor
from wsoldeploy.inference.graph.external_data import Weights, copy_without_weights, create_graph_session, get_weights
from wsoldeploy.vision.types import FloatArray, Pixels

PEAKS_KEY = "wsoldeploy.input_peaks"

_OUTLIER_RATIO = 8  # maximum peak over median peak, above which smoothing is worth an extra node
_MIN_PEAK = 1e-3
# The operators to which `nn.vit.compute_attention` exports, along the path of the queries.
_ATTENTION_OPERATORS = ("Reshape", "Transpose", "Split", "MatMul", "Mul", "Softmax", "MatMul", "Transpose", "Reshape")
_SOFTMAX_INDEX = _ATTENTION_OPERATORS.index("Softmax")
_BIASED_ATTENTION_OPERATORS = (*_ATTENTION_OPERATORS[:_SOFTMAX_INDEX], "Add", *_ATTENTION_OPERATORS[_SOFTMAX_INDEX:])


def calibrate_model(model: onnx.ModelProto, images: Iterable[Pixels]) -> None:
    """Annotate the nodes that can run in int8 with the ranges of their tensors on `images`."""
    constants = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    weight_names = {name for name, dims in constants.items() if len(dims) == 2 and np.prod(dims) >= MIN_WEIGHT_SIZE}
    matmuls = [
        node
        for node in model.graph.node
        if node.op_type == "MatMul" and node.input[1] in weight_names and node.input[0] not in constants
    ]
    editor = GraphEditor(model.graph)
    convolution_names = list_convolution_tensors(editor)
    channel_axes = {node.input[0]: -1 for node in matmuls} | dict.fromkeys(convolution_names, 1)
    if not channel_axes:
        return
    ranges = _measure_ranges(model, channel_axes, images)
    for name in convolution_names:
        editor.write_annotation(name, RANGE_KEY, ranges[name])
    for node in matmuls:
        editor.write_annotation(node.output[0], PEAKS_KEY, np.abs(ranges[node.input[0]]).max(axis=0))


def _measure_ranges(
    model: onnx.ModelProto, channel_axes: Mapping[str, int], images: Iterable[Pixels]
) -> dict[str, FloatArray]:
    """Return the minima and the maxima of the channels of each tensor that `channel_axes` names."""
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, channel_axes))
    try:  # in place, since a copy would include the weights
        session = create_graph_session(model, cpu_count())
    finally:
        del model.graph.output[-len(channel_axes) :]
    extremes: dict[str, list[FloatArray]] = {name: [] for name in channel_axes}
    for image in images:  # one at a time, since a large encoder's activations take hundreds of megabytes
        for name, array in zip(channel_axes, session.run(list(channel_axes), {"images": image[None]}), strict=True):
            other_axes = tuple(np.delete(range(array.ndim), channel_axes[name]))
            extremes[name] += [array.min(axis=other_axes), array.max(axis=other_axes)]
    return {name: np.stack([np.min(values, axis=0), np.max(values, axis=0)]) for name, values in extremes.items()}


def is_calibrated(model: onnx.ModelProto, keys: Collection[str] = (PEAKS_KEY, RANGE_KEY)) -> bool:
    return any(entry.key in keys for node in model.graph.node for entry in node.metadata_props)


def create_quantized_copy(model: onnx.ModelProto, weight_bits: int) -> onnx.ModelProto:
    """Like `quantize_model`, but `model` is unchanged. The float32 weights that are replaced are never copied."""
    copy = copy_without_weights(model)
    quantize_model(copy, weight_bits, get_weights(model))
    return copy


def quantize_model(model: onnx.ModelProto, weight_bits: int, omitted_weights: Weights | None = None) -> None:
    """Rewrite the calibrated nodes in place. Run the result with batch size 1, since a batch shares its scales."""
    editor = GraphEditor(model.graph, omitted_weights)
    for name, peaks in editor.read_annotations(PEAKS_KEY).items():
        _quantize_matmul(editor, editor.producers[name], peaks, weight_bits)
    quantize_convolutions(editor, weight_bits)
    editor.apply_replacements()
    for node in model.graph.node:
        if node.op_type == "Gelu":  # the approximation is 40% faster, and its error is far below that of int8
            node.ClearField("attribute")
            node.attribute.append(helper.make_attribute("approximate", "tanh"))
    if all(opset.domain != ORT_DOMAIN for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(ORT_DOMAIN, 1))


def _quantize_matmul(editor: GraphEditor, matmul: onnx.NodeProto, peaks: FloatArray, weight_bits: int) -> None:
    weights = editor.get_constant(matmul.input[1])
    smoothing = np.sqrt(peaks.clip(min=_MIN_PEAK) / np.abs(weights).max(axis=1).clip(min=_MIN_PEAK))
    input_name, nodes = matmul.input[0], []
    if _fold_into_layer_norm(editor, input_name, smoothing):
        weights = weights * smoothing[:, None]
    elif peaks.max() > _OUTLIER_RATIO * np.median(peaks):
        weights = weights * smoothing[:, None]
        input_name = f"{matmul.output[0]}_balanced_input"
        nodes.append(helper.make_node("Mul", [matmul.input[0], editor.add_constant(1 / smoothing)], [input_name]))

    scales = np.abs(weights).max(axis=0).clip(min=1e-12) / (2 ** (weight_bits - 1) - 1)
    weight_name = editor.add_constant((weights / scales).round().astype(np.int8))
    output_name, bias = _fuse_constant_operand(editor, matmul.output[0], "Add", np.zeros_like(scales))
    output_name, gain = _fuse_constant_operand(editor, output_name, "Mul", np.ones_like(scales))
    scale_name, bias_name = editor.add_constant(scales * gain), editor.add_constant(bias * gain)

    attention = editor.match_chain(output_name, _ATTENTION_OPERATORS)
    if attention and (head_count := editor.get_dimension(attention[_SOFTMAX_INDEX].output[0], axis=1)):
        quantized, input_scale, zero_point = (f"{output_name}_input_{end}" for end in ("quantized", "step", "zero"))
        inputs = [quantized, weight_name, bias_name, input_scale, scale_name, "", zero_point]
        outputs = attention[-1].output
        nodes.append(helper.make_node("DynamicQuantizeLinear", [input_name], [quantized, input_scale, zero_point]))
        nodes.append(helper.make_node("QAttention", inputs, outputs, domain=ORT_DOMAIN, num_heads=head_count))
    else:
        inputs = [input_name, weight_name, scale_name, "", bias_name]
        nodes.append(helper.make_node("DynamicQuantizeMatMul", inputs, [output_name], domain=ORT_DOMAIN))
        _fuse_biased_attention(editor, output_name)
    editor.replace_node(nodes)


def _fuse_biased_attention(editor: GraphEditor, projection_name: str) -> None:
    """`QAttention` takes no bias, which the attention between merged tokens has."""
    attention = editor.match_chain(projection_name, _BIASED_ATTENTION_OPERATORS)
    if not attention:
        return
    addition = attention[_SOFTMAX_INDEX]
    head_count, token_count = (editor.get_dimension(addition.output[0], axis) for axis in (1, 2))
    if head_count and token_count:
        *heads, bias = (f"{projection_name}_{end}" for end in ("queries", "keys", "values", "bias"))
        bias_shape, inputs = editor.add_constant(np.array([token_count, token_count])), [*heads, "", "", bias]
        nodes = [
            helper.make_node("Split", [projection_name], heads, axis=2, num_outputs=len(heads)),
            helper.make_node("Expand", [addition.input[1], bias_shape], [bias]),
            helper.make_node(
                "MultiHeadAttention", inputs, attention[-1].output, domain=ORT_DOMAIN, num_heads=head_count
            ),
        ]
        editor.replace_node(nodes)


def _fuse_constant_operand(
    editor: GraphEditor, name: str, operator: str, identity: FloatArray
) -> tuple[str, FloatArray]:
    """Return the output and the operand of a per-channel `operator` that follows `name`, or `name` and `identity`."""
    for node in editor.match_chain(name, [operator]):
        if node.input[1] in editor.constants and editor.get_constant(node.input[1]).shape == identity.shape:
            return node.output[0], editor.get_constant(node.input[1])
    return name, identity


def _fold_into_layer_norm(editor: GraphEditor, name: str, divisors: FloatArray) -> bool:
    """Divide the tensor `name` by `divisors` at no cost, if a layer norm produces it and it has one consumer."""
    norm = editor.producers.get(name)
    if not norm or norm.op_type != "LayerNormalization" or not editor.get_sole_consumer(name):
        return False
    if any(parameter not in editor.constants for parameter in norm.input[1:]):
        return False
    norm.input[1:] = [editor.add_constant(editor.get_constant(parameter) / divisors) for parameter in norm.input[1:]]
    return True
