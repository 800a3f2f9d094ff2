"""The rewrite of a float32 graph to mixed precision, for GPUs.

Only large matrix products and convolutions are converted, with the simple operators between them. Layer norms,
residual sums and the heads' divisions by small numbers stay in float32, as under torch's autocast. ONNX Runtime's
converter would round their inputs to float16.

When the rewrite changes, increment `_CUDA_VERSION` in `model_file.py`.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper

from wsoldeploy.inference.graph.editor import MIN_WEIGHT_SIZE, GraphEditor

_WEIGHTED_OPERATORS = {"MatMul", "Conv"}
_SHAPE_OPERATORS = {"Reshape", "Split"}  # only their first input is a float tensor
# These run in float16 if all of their variable inputs do.
_PROPAGATING_OPERATORS = {
    *("Add", "BatchNormalization", "Gelu", "MatMul", "MaxPool", "Mul", "Relu", "Softmax", "Transpose"),
    *_SHAPE_OPERATORS,
}


def convert_to_float16(model: onnx.ModelProto) -> None:
    """Rewrite in place. Each converted tensor is also cast back under its original name; unused casts are removed."""
    editor, converted_outputs, float16_names = GraphEditor(model.graph), set[str](), dict[str, str]()
    for node in editor.nodes:
        float_inputs = list(node.input[: 1 if node.op_type in _SHAPE_OPERATORS else None])
        variables = {name for name in float_inputs if name not in editor.constants}
        is_propagated = node.op_type in _PROPAGATING_OPERATORS and converted_outputs >= variables
        if not variables or not (is_propagated or _has_large_weight(editor, node)):
            continue
        input_casts = []
        for name in (name for name in float_inputs if name not in float16_names):
            if name in editor.constants:
                float16_names[name] = editor.add_constant(editor.get_constant(name).astype(np.float16))
            else:
                float16_names[name] = f"{name}_half"
                input_casts.append(helper.make_node("Cast", [name], [float16_names[name]], to=TensorProto.FLOAT16))
        converted_outputs.update(node.output)
        float16_names |= {name: f"{name}_half" for name in node.output}
        converted_node = onnx.NodeProto()
        converted_node.CopyFrom(node)
        converted_node.input[: len(float_inputs)] = [float16_names[name] for name in float_inputs]
        converted_node.output[:] = [float16_names[name] for name in node.output]
        output_casts = [
            helper.make_node("Cast", [float16_names[name]], [name], to=TensorProto.FLOAT) for name in node.output[::-1]
        ]
        editor.replace_node([*input_casts, converted_node, *output_casts])
    editor.apply_replacements()


def _has_large_weight(editor: GraphEditor, node: onnx.NodeProto) -> bool:
    has_weight = node.op_type in _WEIGHTED_OPERATORS and node.input[1] in editor.constants
    return has_weight and editor.get_constant(node.input[1]).size >= MIN_WEIGHT_SIZE
