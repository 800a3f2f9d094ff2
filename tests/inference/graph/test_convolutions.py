"""The static int8 rewrite, on a small residual network."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from wsoldeploy.inference.graph.quantization import calibrate_model, is_calibrated, quantize_model
from wsoldeploy.inference.runtime import MIN_WEIGHT_BITS, create_session

NORMALIZATIONS = {
    "batch norm": "y# = BatchNormalization(c#, gain, shift, shift, gain)",
    "frozen batch norm": "m# = Mul(c#, gain_map)\n y# = Add(m#, shift_map)",
    "none": "y# = Identity(c#)",
}
BLOCK = """
    a# = Conv<pads = [1, 1, 1, 1]>(x#, weights, shift)
    r# = ACTIVATION(a#)
    c# = Conv<pads = [1, 1, 1, 1]>(r#, weights)
    NORMALIZATION
    s# = Add(y#, x#)
    x@ = ACTIVATION(s#)
"""
IMAGES = np.random.default_rng(1).normal(size=(9, 16, 12, 12)).astype(np.float32)


def create_network(normalization="batch norm", activation="Relu", block_count=5):
    block = BLOCK.replace("NORMALIZATION", NORMALIZATIONS[normalization]).replace("ACTIVATION", activation)
    blocks = "".join(block.replace("#", str(index)).replace("@", str(index + 1)) for index in range(block_count))
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 20]>
        network (float[1, 16, 12, 12] images) => (float[1, 16, 12, 12] output) {{
            x0 = Relu(images)
            {blocks}
            output = Neg(x{block_count})
        }}
    """)
    rng = np.random.default_rng(0)
    gain, shift = rng.uniform(0.3, 1, 16), rng.normal(0, 0.5, 16)
    constants = {"gain": gain, "shift": shift, "gain_map": gain[:, None, None], "shift_map": shift[:, None, None]}
    constants["weights"] = rng.normal(0, 0.08, (16, 16, 3, 3))
    model.graph.initializer.extend(
        numpy_helper.from_array(np.float32(array), name) for name, array in constants.items()
    )
    return model


def run_network(model):
    return create_session(model.SerializeToString()).run(None, {"images": IMAGES[:1]})[0]


@pytest.mark.parametrize("normalization", ["batch norm", "frozen batch norm"])
def test_quantize_model_keeps_residual_network_in_int8(normalization):
    model = create_network(normalization)
    expected = run_network(model)
    calibrate_model(model, IMAGES[1:])
    quantize_model(model, MIN_WEIGHT_BITS)
    operators = [node.op_type for node in model.graph.node]
    assert operators[3:-3] == ["QLinearConv", "QLinearConv", "QLinearAdd"] * 5
    assert np.linalg.norm(run_network(model) - expected) < 0.05 * np.linalg.norm(expected)


def test_quantize_model_converts_back_around_unknown_operator():
    model = create_network("none", block_count=8)
    expected = run_network(model)
    calibrate_model(model, IMAGES[1:])
    quantize_model(model, MIN_WEIGHT_BITS)
    assert "Conv" not in {node.op_type for node in model.graph.node}
    assert np.linalg.norm(run_network(model) - expected) < 0.08 * np.linalg.norm(expected)


@pytest.mark.parametrize("options", [{"block_count": 3}, {"activation": "Gelu"}], ids=["a head", "no ReLU"])
def test_calibrate_model_skips_networks_that_would_not_gain(options):
    model = create_network(**options)
    calibrate_model(model, IMAGES)
    assert not is_calibrated(model)
