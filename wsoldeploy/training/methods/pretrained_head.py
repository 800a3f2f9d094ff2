"""Reading the mask head of an exported `objects` model, so that another model starts from what it has learned."""

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor

from wsoldeploy.inference.model_file import list_built_in_models, load_model_file
from wsoldeploy.nn.affinity import resize_patch_values
from wsoldeploy.nn.vit import FrozenViT
from wsoldeploy.training.methods.mask_head import MaskHead, PatchHead
from wsoldeploy.training.state_dicts import load_stored_state

PRETRAINED_OUT_BLOCKS = (8, 12)

_PREFIX = "head."


def load_pretrained_head(head: PatchHead, backbone: FrozenViT, model_name: str) -> None:
    """Copy the layers that `head` shares with the model `model_name`, unless `backbone` computes other tokens."""
    model_file = load_model_file(model_name)
    is_built_in = model_name in list_built_in_models()
    if is_built_in and (backbone.name, *backbone.out_blocks) != (model_file.manifest.backbone, *PRETRAINED_OUT_BLOCKS):
        return
    state = _read_head_state(onnx.load(model_file.path).graph)
    state["positions"] = resize_patch_values(state["positions"], head.grid_size)
    pretrained_head = MaskHead(backbone.channel_count, head.grid_size)
    load_stored_state(pretrained_head, state)
    head.load_state_dict(pretrained_head.state_dict(), strict=False)


def _read_head_state(graph: onnx.GraphProto) -> dict[str, Tensor]:
    """The exporter transposes and renames the weight of a linear layer, so it is found through its bias."""
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    producers = {output: node for node in graph.node for output in node.output}

    def read_tensor(name: str) -> Tensor:
        return torch.tensor(numpy_helper.to_array(initializers[name]))

    state = {name: read_tensor(name) for name in initializers if name.startswith(_PREFIX)}
    for node in graph.node:
        if node.op_type == "Add" and node.input[1] in state and node.input[1].endswith(".bias"):
            state[node.input[1].removesuffix("bias") + "weight"] = read_tensor(producers[node.input[0]].input[1]).T
    return {name.removeprefix(_PREFIX): tensor for name, tensor in state.items()}
