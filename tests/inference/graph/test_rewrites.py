"""The int8 and float16 rewrites, on one linear layer."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from wsoldeploy.inference.graph.float16 import convert_to_float16
from wsoldeploy.inference.graph.quantization import calibrate_model, is_calibrated, quantize_model
from wsoldeploy.inference.runtime import create_session, get_max_weight_bits

LAYER_GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
layer (float[1, 16, 128] images) => (float[1, 16, N] output) {
    normalized = LayerNormalization(images, gain, shift)
    activations = %s
    product = MatMul(activations, weights)
    output = Add(product, bias)
}
"""
TEST_INPUT, *CALIBRATION_INPUTS = np.random.default_rng(1).normal(size=(9, 16, 128)).astype(np.float32)


def create_layer(activation="Relu(normalized)", output_size=128):
    """Return a layer whose first input channel is 300 times as large as the others."""
    rng = np.random.default_rng(0)
    gain, weights = np.ones(128), rng.normal(size=(128, output_size))
    gain[0], weights[0] = 300, weights[0] / 300
    constants = {"gain": gain, "shift": np.zeros(128), "weights": weights, "bias": rng.normal(size=output_size)}
    model = onnx.parser.parse_model(LAYER_GRAPH % activation)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.float32(array), name) for name, array in constants.items()
    )
    return model


def run_layer(model):
    return create_session(model.SerializeToString()).run(None, {"images": TEST_INPUT[None]})[0]


@pytest.mark.parametrize("activation", ["LayerNormalization(images, gain, shift)", "Relu(normalized)"])
@pytest.mark.parametrize("weight_bits", [7, 8])
def test_quantize_model_is_accurate_with_outlier_channel(activation, weight_bits):
    if weight_bits > get_max_weight_bits():
        pytest.skip("this CPU has no VNNI")
    model = create_layer(activation)
    expected = run_layer(model)
    calibrate_model(model, CALIBRATION_INPUTS)
    quantize_model(model, weight_bits)
    assert model.graph.node[-1].op_type == "DynamicQuantizeMatMul"
    assert np.linalg.norm(run_layer(model) - expected) < 0.03 * np.linalg.norm(expected)


def test_quantize_model_approximates_gelu():
    model = create_layer("Gelu(normalized)")
    expected = run_layer(model)
    quantize_model(model, 7)  # without a calibration, no other node changes
    assert 0 < np.linalg.norm(run_layer(model) - expected) < 0.001 * np.linalg.norm(expected)


@pytest.mark.parametrize(("output_size", "expected"), [(127, False), (128, True)])
def test_calibrate_model_skips_small_weights(output_size, expected):
    model = create_layer(output_size=output_size)
    calibrate_model(model, CALIBRATION_INPUTS)
    assert is_calibrated(model) is expected


def test_convert_to_float16_keeps_layer_norm_and_output_in_float32():
    model = create_layer()
    expected = run_layer(model)
    convert_to_float16(model)
    tensors = model.graph.initializer
    assert [tensor.name for tensor in tensors if tensor.data_type == onnx.TensorProto.FLOAT] == ["gain", "shift"]
    actual = run_layer(model)
    assert actual.dtype == np.float32
    assert np.linalg.norm(actual - expected) < 0.002 * np.linalg.norm(expected)
