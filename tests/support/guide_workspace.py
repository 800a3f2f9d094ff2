"""The files that the guides' examples name, and a reduced training scale at which they run in seconds."""

import json
import shutil

import numpy as np

from tests.support.defects import write_surface_dataset
from tests.support.files import EXAMPLES, ROOT, save_image, write_lines, write_metadata
from tests.support.histology import create_nuclei_image, write_slide
from tests.support.images import create_shape_image
from tests.support.videos import write_video

_SHAPES_BY_CLASS = {"American Crow": "disc", "Blue Jay": "triangle"}
_TINY_VIT = {"depth": 4, "embed_dim": 24, "num_heads": 2}
_TINY_RESNET = {"layers": [1, 1, 1, 2], "channels": [8, 8, 16, 16]}
_FEATURE_EXTRACTING_MODULES = (
    *("pseudo_labels.auto", "pseudo_labels.patch", "pseudo_labels.anomaly.features"),
    *("training.datasets.scenes", "training.datasets.windows", "training.slides.bags"),
    "pseudo_labels.semantic.multi_label",
)


def write_guide_files(root):
    rng = np.random.default_rng(0)
    shutil.copytree(EXAMPLES, root / "examples")
    shutil.copytree(ROOT / "export", root / "export")
    shutil.copy(EXAMPLES / "cat.jpg", root / "photo.jpg")
    _write_birds(root, rng)
    _write_corrections(root)
    write_video(root / "clip.mp4", 12)
    _write_photos(root, rng)
    _write_histology(root, rng)
    _write_scenes(root, rng)
    write_surface_dataset(root / "parts", ok=10, spot=10)
    (root / "parts/spot").rename(root / "parts/crack")


def reduce_training_scale(patch):
    """Replace the pretrained networks with tiny random ones, and shorten every schedule. `patch` is a MonkeyPatch."""
    import timm
    import torch

    from wsoldeploy.nn import dino, features, vit
    from wsoldeploy.training.methods.registry import METHODS, load_method_class

    create_model, initialize_vit = timm.create_model, vit.FrozenViT.__init__

    def create_tiny_model(name, pretrained=False, **options):
        with torch.random.fork_rng():
            torch.manual_seed(0)  # a frozen backbone must have the same weights each time that it is loaded
            if name.startswith("resnet"):
                return create_model("resnet18", **_TINY_RESNET, **options)
            return create_model(name, **_TINY_VIT, **options)

    patch.setattr(timm, "create_model", create_tiny_model)
    patch.setattr(vit.FrozenViT, "__init__", lambda self, name, size, blocks: initialize_vit(self, name, size, [1]))
    # Exporting a tiny backbone for faster feature extraction takes longer than extracting the features in torch.
    patch.setattr(dino.DinoKeyExtractor, "optimize_for_throughput", lambda self: None)
    for module_name in _FEATURE_EXTRACTING_MODULES:
        patch.setattr(
            f"wsoldeploy.{module_name}.create_feature_extractor",
            lambda backbone, images, device: features.create_torch_feature_extractor(backbone, device),
        )
    export_onnx = torch.onnx.export
    patch.setattr(
        torch.onnx, "export", lambda *values, **options: export_onnx(*values, **options | {"optimize": False})
    )
    for method_class in map(load_method_class, METHODS):
        patch.setattr(method_class, "default_schedule", method_class.default_schedule.model_copy(update={"epochs": 1}))
    for name, value in {
        "training.methods.frozen_vit._BASE_SCENE_COUNT": 16,
        "training.methods.frozen_vit._MIN_SCENE_COUNT": 0,
        "training.methods.detector._BASE_SCENE_COUNT": 0,
        "training.methods.detector._MAX_DETECTION_COUNT": 2,
        "training.datasets.windows._MIN_WINDOW_COUNT": 32,
        "training.methods.patch.PatchMethod.windows_per_image": 1,
        "training.datasets.class_masks._MIN_EPOCH_SIZE": 1,
        "pseudo_labels.semantic.multi_label._INPUT_SIZE": 112,
        "pseudo_labels.patch._MIN_WINDOW_COUNT": 32,
        "pseudo_labels.anomaly.views._SYNTHETIC_VIEW_COUNT": 30,
        "pseudo_labels.anomaly.views._MIN_VIEW_COUNT": 10,
        "pseudo_labels.anomaly.teacher._STEP_COUNT": 40,
        "nn.anomaly._HIDDEN_SIZE": 8,
        "training.methods.anomaly._STEPS_PER_EPOCH": 80,
        "pseudo_labels.anomaly.salience._MIN_CONFIDENCE": 2,  # a random backbone cannot select the source
    }.items():
        patch.setattr(f"wsoldeploy.{name}", value)


def write_classifier_files(root):
    """Call this after `reduce_training_scale`, so that the weights match the tiny architecture."""
    import timm
    import torch

    torch.save(timm.create_model("resnet18", num_classes=len(_SHAPES_BY_CLASS)).state_dict(), root / "mine.pth")
    write_lines(root / "names.txt", *_SHAPES_BY_CLASS)


def _write_birds(root, rng):
    for split, count in (("train", 4), ("test", 2)):
        entries = {}
        for class_index, (class_name, shape_name) in enumerate(_SHAPES_BY_CLASS.items()):
            for index in range(count):
                image, (box,) = create_shape_image(rng, shape_name)
                image_id = f"{class_name}/{index}.jpg"
                save_image(image, root / "birds" / split / image_id)
                entries[image_id] = (class_index, box)
                (root / "maps" / class_name).mkdir(parents=True, exist_ok=True)
                np.save(root / "maps" / f"{image_id}.npy", rng.random((7, 7)))
        write_metadata(root / "birds" / "metadata" / split, entries)


def _write_corrections(root):
    images = [{"id": index, "file_name": f"train/Blue Jay/{index}.jpg"} for index in range(4)]
    annotations = [{"image_id": index, "bbox": [40, 40, 100, 100]} for index in range(4)]
    (root / "corrections.json").write_text(json.dumps({"images": images, "annotations": annotations}))


def _write_photos(root, rng):
    images, annotations = [], []
    for index in range(10):
        image, ((x0, y0, x1, y1),) = create_shape_image(rng, "disc" if index % 2 else "triangle")
        save_image(image, root / "photos" / f"{index}.jpg")
        images.append({"id": index, "file_name": f"{index}.jpg"})
        annotations.append({"image_id": index, "bbox": [x0, y0, x1 - x0, y1 - y0]})
    (root / "instances.json").write_text(json.dumps({"images": images, "annotations": annotations}))


def _write_scenes(root, rng):
    """The classes are codes, so that CLIP is not loaded."""
    label_sets = [("c1",), ("c2",), ("c1", "c2")] * 4
    for index, labels in enumerate(label_sets):
        shape_names = ("disc" if label == "c1" else "triangle" for label in labels)
        save_image(create_shape_image(rng, *shape_names)[0], root / "scenes" / f"{index}.jpg")
    rows = (f"{index}.jpg,{';'.join(labels)}" for index, labels in enumerate(label_sets))
    write_lines(root / "scenes/labels.csv", "path,labels", *rows)


def _write_histology(root, rng):
    for index in range(3):
        for class_name, tumor_box in (("normal", None), ("tumor", (20, 20, 100, 100))):
            save_image(create_nuclei_image(rng, (128, 128), tumor_box), root / "tiles" / class_name / f"{index}.png")
    write_slide(root / "slide.svs", create_nuclei_image(rng, (384, 256), (100, 50, 250, 200)), mpp=0.5)
    for index, class_name in enumerate(["normal", "tumor"] * 2):
        (root / "slides" / class_name).mkdir(parents=True, exist_ok=True)
        image = create_nuclei_image(rng, (700, 700), (0, 0, 700, 350) if class_name == "tumor" else None)
        write_slide(root / "slides" / class_name / f"{index}.svs", image, mpp=0.5)
