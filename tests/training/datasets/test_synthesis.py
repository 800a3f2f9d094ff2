import numpy as np
import pytest

from tests.support.images import create_color_image
from wsoldeploy.training.datasets.synthesis import MaskedPhoto, SceneGenerator, SceneProbabilities


def create_generator(*scene_types):
    """Each of `scene_types` is equally likely."""
    pixels = np.asarray(create_color_image(("white", (40, 25, 75, 70)), size=(100, 100)))
    photo = MaskedPhoto(pixels, (pixels[..., 0] > 0).astype(np.float32), class_index=7)
    probabilities = SceneProbabilities._make(
        (name in scene_types) / len(scene_types) for name in SceneProbabilities._fields
    )
    return SceneGenerator([photo], 64, probabilities)


@pytest.mark.parametrize(("seed", "is_equal"), [(1, True), (2, False)])
def test_generate_scene_depends_only_on_seed(seed, is_equal):
    generator = create_generator("copy_paste")
    assert np.array_equal(generator.generate_scene([1]).pixels, generator.generate_scene([seed]).pixels) == is_equal


@pytest.mark.parametrize(
    ("scene_type", "expected_counts"),
    [
        ("empty", {0}),
        ("crop", {1}),
        ("mosaic", {2, 4}),
        ("zoom_out", {1, 2, 3}),
        ("copy_paste", {2, 3, 4}),
        ("group", {2, 3}),
    ],
)
def test_generate_scene_object_count_depends_on_type(scene_type, expected_counts):
    generator = create_generator(scene_type)
    assert {len(generator.generate_scene([seed]).masks) for seed in range(40)} == expected_counts


@pytest.mark.parametrize("scene_type", ["crop", "copy_paste", "group", "mosaic"])
def test_generate_scene_masks_partition_visible_objects(scene_type):
    for seed in range(10):
        scene = create_generator(scene_type).generate_scene([seed])
        assert scene.class_indices == [7] * len(scene.masks)
        coverage = np.sum(scene.masks, axis=0)
        assert coverage.max() < 1.001
        assert ((coverage > 0.5) == (scene.pixels[..., 0] > 128)).mean() > 0.96


def test_generate_scene_keeps_other_objects_of_photo_apart():
    masks = np.zeros((2, 100, 100), np.float32)
    masks[0, :, :50] = masks[1, :, 50:] = 1
    photo = MaskedPhoto(np.zeros((100, 100, 3), np.uint8), masks[0], other_masks=[masks[1]])
    scene = SceneGenerator([photo], 64, SceneProbabilities(1, 0, 0, 0, 0, 0, 0)).generate_scene([0])
    assert [mask.mean() for mask in scene.masks] == pytest.approx([0.5, 0.5], abs=0.3)
