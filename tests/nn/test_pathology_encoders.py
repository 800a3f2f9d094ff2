"""The pathology encoders, as small stand-ins with random weights and the arguments of their model cards."""

import json
from pathlib import Path

import huggingface_hub
import onnx
import pytest
import timm
import torch
import transformers
from huggingface_hub.utils import httpx
from safetensors.torch import save_file
from timm.layers import SwiGLUPacked
from torch.nn import functional

import wsoldeploy
from tests.support.histology import write_tile_dataset
from wsoldeploy import InputError, RuntimeEnvironmentError
from wsoldeploy.inference.graph import external_data
from wsoldeploy.nn.pretrained_encoder import PretrainedEncoder
from wsoldeploy.nn.vit_checkpoint import assign_tensors, infer_vit_arguments
from wsoldeploy.pseudo_labels import patch as patch_source
from wsoldeploy.training.datasets import windows

pytestmark = pytest.mark.slow

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
H_OPTIMUS = {"mean": [0.707223, 0.578729, 0.703617], "std": [0.211883, 0.230117, 0.177517]}
CUSTOM = {"mean": [0.7, 0.5, 0.6], "std": [0.1, 0.3, 0.2]}
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}
VIRCHOW = {"init_values": 1e-5, "mlp_ratio": 5.3375, "global_pool": "", "dynamic_img_size": True}
UNI2 = {"embed_dim": 1536, "depth": 24, "num_heads": 24, "mlp_ratio": 5.33334, "reg_tokens": 8, "no_embed_class": True}
TINY = {"embed_dim": 192, "depth": 2, "num_heads": 3}
# The architecture, the arguments in config.json, and those that only the model card gives.
ENCODERS = {
    "UNI": ("vit_large_patch16_224", {}, {"init_values": 1e-5}),
    "UNI2-h": ("vit_giant_patch14_224", {}, {"init_values": 1e-5, **UNI2, **SWIGLU}),
    "Virchow": ("vit_huge_patch14_224", VIRCHOW, SWIGLU),
    "Virchow2": ("vit_huge_patch14_224", {**VIRCHOW, "reg_tokens": 4}, SWIGLU),
    "H-optimus": ("vit_giant_patch14_reg4_dinov2", {}, {"init_values": 1e-5}),
}
IMAGES = torch.randint(256, (1, 224, 224, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def write_stand_in(name, dtype=torch.float32, filename="model.safetensors", statistics=IMAGENET, directory="encoder"):
    """Write a repository, and return its network. Its config.json also shrinks the architecture."""
    architecture, stored_arguments, card_arguments = ENCODERS[name]
    arguments = {"img_size": 224, "num_classes": 0, **stored_arguments, **card_arguments, **TINY}
    torch.manual_seed(0)
    network = timm.create_model(architecture, **arguments).eval()
    for parameter in network.parameters():  # the initial layer scales would hide each block's output
        parameter.data = (parameter.data + 0.1 * torch.randn_like(parameter)).to(dtype).float()
    Path(directory).mkdir(parents=True)
    save_tensors = save_file if filename.endswith(".safetensors") else torch.save
    save_tensors({key: tensor.to(dtype) for key, tensor in network.state_dict().items()}, Path(directory, filename))
    config = {
        "architecture": architecture,
        "num_classes": 0,
        "model_args": stored_arguments | ({"depth": 3} if name == "UNI2-h" else TINY),
        "pretrained_cfg": {"input_size": [3, 224, 224], "fixed_input_size": name == "H-optimus", **statistics},
    }
    Path(directory, "config.json").write_text(json.dumps(config))
    return network


def normalize_images(statistics):
    return ((IMAGES / 255 - torch.tensor(statistics["mean"])) / torch.tensor(statistics["std"])).permute(0, 3, 1, 2)


def assert_last_stage_equals(encoder, patch_tokens):
    width = patch_tokens.shape[-1]
    expected = functional.layer_norm(patch_tokens, [width])
    torch.testing.assert_close(encoder(IMAGES)[..., -width:], expected, atol=1e-4, rtol=1e-4)


def assert_encoder_equals(encoder, network, statistics):
    network.norm = torch.nn.Identity()
    tokens = network.forward_features(normalize_images(statistics))
    assert_last_stage_equals(encoder, tokens[:, network.num_prefix_tokens :])


@pytest.fixture
def mock_hub(monkeypatch):
    """Serve the files below the directory `hub`. The returned set has the names of the files that are gated."""
    gated_filenames = set()

    def download_file(repo_id, filename, **options):
        request = httpx.Request("HEAD", f"https://huggingface.co/{repo_id}/resolve/main/{filename}")
        if filename in gated_filenames:
            raise huggingface_hub.errors.GatedRepoError("401", response=httpx.Response(401, request=request))
        if not (path := Path("hub", repo_id, filename)).is_file():
            raise huggingface_hub.errors.RemoteEntryNotFoundError("404", response=httpx.Response(404, request=request))
        return str(path)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda url: None)
    monkeypatch.setattr("timm.models._hub.hf_hub_download", download_file)
    return gated_filenames


@pytest.mark.parametrize(
    ("name", "dtype", "filename"),
    [
        ("UNI", torch.float32, "pytorch_model.bin"),
        ("UNI2-h", torch.bfloat16, "pytorch_model.bin"),
        ("Virchow", torch.float16, "model.safetensors"),
        ("Virchow2", torch.bfloat16, "model.safetensors"),
        ("H-optimus", torch.float32, "model.safetensors"),
    ],
)
def test_encoder_equals_network_of_model_card(name, dtype, filename):
    network = write_stand_in(name, dtype, filename)
    assert_encoder_equals(PretrainedEncoder("encoder"), network, H_OPTIMUS if name == "H-optimus" else IMAGENET)


@pytest.mark.parametrize("name", ENCODERS)
def test_inferred_arguments_fit_shapes_of_full_width(name):
    architecture, stored_arguments, card_arguments = ENCODERS[name]
    stored_arguments = stored_arguments | {"depth": 1}
    with torch.device("meta"):
        expected = timm.create_model(architecture, img_size=224, **stored_arguments | card_arguments | {"depth": 2})
        skeleton = timm.create_model(architecture, **stored_arguments)
        arguments = infer_vit_arguments(expected.state_dict(), skeleton, {"architecture": architecture})
        actual = timm.create_model(architecture, **stored_arguments | arguments)
    assert assign_tensors(actual, expected.state_dict())
    assert actual.blocks[0].attn.num_heads == expected.blocks[0].attn.num_heads


@pytest.mark.parametrize("filename", ["config.json", "preprocessor_config.json"])
def test_stated_statistics_replace_those_of_h_optimus(filename):
    network = write_stand_in("H-optimus", statistics=CUSTOM if filename == "config.json" else {})
    if filename != "config.json":
        Path("encoder", filename).write_text(json.dumps({f"image_{key}": value for key, value in CUSTOM.items()}))
    assert_encoder_equals(PretrainedEncoder("encoder"), network, CUSTOM)


def test_encoder_rejects_unknown_head_count():
    write_stand_in("UNI")
    config = json.loads(Path("encoder/config.json").read_text())
    Path("encoder/config.json").write_text(json.dumps(config | {"model_args": {"depth": 2}}))
    with pytest.raises(InputError, match=r'192 channels.*add "num_heads"'):
        PretrainedEncoder("encoder")


def test_encoder_rejects_weights_of_unknown_layer():
    tensors = write_stand_in("UNI").state_dict()
    save_file({**tensors, "blocks.0.adapter.weight": torch.ones(2)}, "encoder/model.safetensors")
    with pytest.raises(RuntimeEnvironmentError, match=r"check its files.*blocks\.0\.adapter"):
        PretrainedEncoder("encoder")


@pytest.mark.parametrize(("name", "message"), [(".", "has no config.json"), ("./missing", "neither a directory")])
def test_encoder_rejects_path_without_repository(name, message):
    with pytest.raises(InputError, match=message):
        PretrainedEncoder(name)


def test_encoder_downloads_repository_without_safetensors(mock_hub):
    network = write_stand_in("UNI", filename="pytorch_model.bin", directory="hub/owner/repo")
    assert_encoder_equals(PretrainedEncoder("hf:owner/repo"), network, IMAGENET)


@pytest.mark.parametrize("gated_filename", ["config.json", "model.safetensors"])
def test_gated_repository_error_explains_access(mock_hub, gated_filename):
    write_stand_in("UNI", directory="hub/owner/repo")
    mock_hub.add(gated_filename)
    with pytest.raises(RuntimeEnvironmentError, match=r"request access at https://\S+/owner/repo, .*hf auth login"):
        PretrainedEncoder("hf:owner/repo")


@pytest.mark.parametrize("model_type", ["vit", "dinov2"], ids=["phikon", "phikon-v2"])
def test_bfloat16_transformers_encoder_computes_in_float32(model_type):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(model_type, image_size=224, patch_size=16, **sizes)
    network = transformers.AutoModel.from_config(config).eval().bfloat16()
    network.save_pretrained("encoder")
    encoder = PretrainedEncoder("encoder")
    hidden_states = network.float()(normalize_images(IMAGENET), output_hidden_states=True).hidden_states
    assert_last_stage_equals(encoder, hidden_states[-1][:, 1:])


def test_train_writes_external_data_and_never_serializes_whole_graph(monkeypatch):
    size_limit, serialized_sizes, serialize_message = 600_000, [], onnx.ModelProto.SerializeToString

    def serialize_and_record(model):
        serialized_sizes.append(len(content := serialize_message(model)))
        return content

    monkeypatch.setattr(onnx.ModelProto, "SerializeToString", serialize_and_record)
    monkeypatch.setattr(external_data, "_MAX_EMBEDDED_BYTES", size_limit)
    monkeypatch.setattr(patch_source, "_MIN_WINDOW_COUNT", 0)
    monkeypatch.setattr(windows, "_MIN_WINDOW_COUNT", 0)
    monkeypatch.setattr("wsoldeploy.training.methods.patch.TumorMethod.windows_per_image", 2)
    write_stand_in("Virchow2", torch.bfloat16)
    tiles = write_tile_dataset(Path("tiles"))
    result = wsoldeploy.train(tiles, "run", preset="histology", backbone="encoder", epochs=1, device="cpu")
    assert Path("run/model.onnx.data").stat().st_size > size_limit > max(serialized_sizes)
    assert result.manifest.export_check.int8_mean_iou is not None
    assert wsoldeploy.evaluate(tiles, model=result.model_path)["images"] == 4
