"""The rewrite that shrinks a graph's outputs to what the engine reads, since a GPU must copy them to the host.

When the rewrite changes, increment `_CUDA_VERSION` in `model_file.py`.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper

from wsoldeploy.inference.graph.editor import GraphEditor
from wsoldeploy.inference.spec import ModelSpec


def compact_outputs(model: onnx.ModelProto, spec: ModelSpec) -> None:
    """Rewrite in place: each of `masks` becomes one element, and `maps` keeps only the maps that are read."""
    if spec.kind != "map":
        return
    editor = GraphEditor(model.graph)
    zero, one = (editor.add_constant(np.array([value])) for value in (0, 1))
    nodes = [
        helper.make_node("Cast", ["full_masks"], ["float_masks"], to=TensorProto.FLOAT),
        helper.make_node("GlobalMaxPool", ["float_masks"], ["mask_maxima"]),
        helper.make_node("Cast", ["mask_maxima"], ["masks"], to=TensorProto.BOOL),
    ]
    if not spec.task.is_multi_label:
        nodes.append(helper.make_node("Slice", ["full_maps", zero, one, one], ["maps"]))
    renamed = {name: f"full_{name}" for node in nodes for name in node.output if name in ("masks", "maps")}
    for node in editor.nodes:
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
    model.graph.node.extend(nodes)
    for value in (*model.graph.output, *model.graph.value_info):
        if value.name in renamed:
            value.type.tensor_type.ClearField("shape")
