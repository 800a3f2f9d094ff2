"""Finding and replacing nodes in an ONNX graph."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from itertools import count, filterfalse
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from wsoldeploy.inference.graph.external_data import Weights
from wsoldeploy.vision.types import FloatArray

ORT_DOMAIN = "com.microsoft"
MIN_WEIGHT_SIZE = 16_384  # below this many elements, converting an operator's input costs more than it saves


class GraphEditor:
    """Lookups describe the original graph until `apply_replacements` is called.

    `omitted_weights` has the initializers that have no data in `graph`. Only those that stay in use are copied into it.
    """

    def __init__(self, graph: onnx.GraphProto, omitted_weights: Weights | None = None) -> None:
        self._graph, self._omitted_weights = graph, dict(omitted_weights or {})
        self.nodes = list(graph.node)
        self.constants = {tensor.name: tensor for tensor in graph.initializer} | self._omitted_weights
        self.producers = {name: node for node in self.nodes for name in node.output}
        self._consumers: dict[str, list[onnx.NodeProto | None]] = defaultdict(list)  # None is a graph output
        for node in self.nodes:
            for name in node.input:
                self._consumers[name].append(node)
        for output in graph.output:
            self._consumers[output.name].append(None)
        self._unused_names = filterfalse(self.constants.__contains__, map("added_constant_{}".format, count()))
        self._replacements: dict[str, Sequence[onnx.NodeProto]] = {}

    def get_constant(self, name: str) -> FloatArray:
        return numpy_helper.to_array(self.constants[name])

    def get_dimension(self, name: str, axis: int) -> int:
        """Return the static size of the tensor `name` along `axis`, or 0 if it is unknown."""
        shapes = (value.type.tensor_type.shape.dim for value in self._graph.value_info if value.name == name)
        return next((int(shape[axis].dim_value) for shape in shapes), 0)

    def add_constant(self, array: NDArray[Any]) -> str:
        name = next(self._unused_names)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def write_annotation(self, name: str, key: str, values: FloatArray) -> None:
        """Store `values` in the metadata of the node that produces the tensor `name`."""
        self.producers[name].metadata_props.add(
            key=key, value=base64.b64encode(values.astype("<f4").tobytes()).decode()
        )

    def read_annotations(self, key: str) -> dict[str, FloatArray]:
        """Return the flattened values by the name of their node's first output."""
        entries = ((node.output[0], entry) for node in self.nodes for entry in node.metadata_props)
        return {
            name: np.frombuffer(base64.b64decode(entry.value), "<f4") for name, entry in entries if entry.key == key
        }

    def get_sole_consumer(self, name: str) -> onnx.NodeProto | None:
        return self._consumers[name][0] if len(self._consumers[name]) == 1 else None

    def match_chain(self, name: str, operators: Sequence[str]) -> list[onnx.NodeProto]:
        """Return the nodes if the tensor `name` flows only through `operators`, as each one's first input, or []."""
        nodes = []
        for operator in operators:
            node = self.get_sole_consumer(name)
            if not node or node.op_type != operator or node.input[0] != name:
                return []
            nodes.append(node)
            name = node.output[0]
        return nodes

    def replace_node(self, nodes: Sequence[onnx.NodeProto]) -> None:
        """Replace the node that has the same first output as `nodes[-1]` with `nodes`."""
        self._replacements[nodes[-1].output[0]] = nodes

    def insert_after(self, name: str, nodes: Sequence[onnx.NodeProto]) -> None:
        """Add `nodes` after the producer of the tensor `name`."""
        producer = self.producers[name]
        self._replacements[producer.output[0]] = [producer, *nodes]

    def apply_replacements(self) -> None:
        """Rewrite the graph, and remove the nodes and constants on which no output depends."""
        live_names, live_nodes = {output.name for output in self._graph.output}, []
        for node in reversed([new for old in self.nodes for new in self._replacements.get(old.output[0], [old])]):
            if live_names.intersection(node.output):
                live_names.update(node.input)
                live_nodes.append(node)
        del self._graph.node[:]
        self._graph.node.extend(reversed(live_nodes))
        for index in reversed(range(len(self._graph.initializer))):
            tensor = self._graph.initializer[index]
            if tensor.name not in live_names:
                del self._graph.initializer[index]
            elif tensor.name in self._omitted_weights:
                tensor.CopyFrom(self._omitted_weights[tensor.name])
