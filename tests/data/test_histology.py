"""GlaS and the folds of Rony et al.: their samples, and their evaluation against masks."""

import json
from pathlib import Path

import pytest
from PIL import Image

import wsoldeploy
from tests.support.datasets import load_labels
from tests.support.files import save_image, write_lines
from tests.support.histology import create_tissue_image
from wsoldeploy import InputError
from wsoldeploy.data.dataset import EVALUATION_SPLITS, load_dataset

TUMOR_BOX = (0, 0, 150, 200)
GLAS_DIRECTORY = Path("glas/Warwick QU Dataset (Released 2016_07_08)")
GLAS_HEADER = "name,patient ID, grade (GlaS), grade (Sirinukunwattana et al. 2015)"
GLAS_ROWS = ["train_1,2, malignant, x", "train_2,10, benign, x", "testA_1,4, benign, x", "testB_1,4, benign, x"]


def write_tile_and_mask(image_path, mask_path):
    save_image(create_tissue_image(TUMOR_BOX), image_path)
    mask = Image.new("L", (300, 200))
    mask.paste(3, TUMOR_BOX)
    save_image(mask, mask_path)


def write_csv_fold(directory):
    for split in ("train", "valid", "test"):
        write_lines(directory / f"{split}_s_0_f_0.csv", f"t/{split}.png,m/{split}.png,tumor", f"n/{split}.png,,normal")
    return directory


def write_metadata_fold(directory):
    write_lines(directory.parent / "encoding.yaml", "{normal: 0, tumor: 1}")
    for name, split in (("train", "train"), ("valcl", "valid"), ("valpx", "test"), ("test", "test")):
        write_lines(directory / name / "class_labels.txt", f"t/{split}.png,1", f"n/{split}.png,0")
        write_lines(directory / name / "localization.txt", f"t/{split}.png,m/{split}.png,", f"n/{split}.png,,")
    return directory


@pytest.fixture
def glas_directory():
    for stem in (row.partition(",")[0] for row in GLAS_ROWS):
        write_tile_and_mask(GLAS_DIRECTORY / f"{stem}.bmp", GLAS_DIRECTORY / f"{stem}_anno.bmp")
    (GLAS_DIRECTORY / "Grade.csv").write_bytes("\r".join([GLAS_HEADER, *GLAS_ROWS]).encode())
    return GLAS_DIRECTORY


@pytest.fixture(params=[write_csv_fold, write_metadata_fold])
def fold_directory(request):
    write_tile_and_mask("tiles/t/test.png", "tiles/m/test.png")
    save_image(create_tissue_image(), "tiles/n/test.png")
    return request.param(Path("folds/fold-0"))


@pytest.mark.parametrize("data", [GLAS_DIRECTORY.parent, GLAS_DIRECTORY, GLAS_DIRECTORY / "Grade.csv"])
@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("train", [("train_1.bmp", "malignant", "2"), ("train_2.bmp", "benign", "10")]),
        (None, [("testA_1.bmp", "benign", "4"), ("testB_1.bmp", "benign", "4")]),
        ("testb", [("testB_1.bmp", "benign", "4")]),
    ],
)
def test_glas_defines_splits_grades_and_patients(glas_directory, data, split, expected):
    samples = load_dataset(data).load_split(EVALUATION_SPLITS, split).samples
    assert [(sample.id, sample.label, sample.group) for sample in samples] == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [("val_1,2,benign", "line 3, has the name 'val_1'"), ("train_1,2,benign", "line 3, lists train_1 again")],
)
def test_glas_rejects_invalid_row(row, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write_lines("Grade.csv", GLAS_HEADER, GLAS_ROWS[0], row))


def test_glas_is_evaluated_against_available_masks(glas_directory, stain_model):
    (glas_directory / "testB_1_anno.bmp").unlink()
    metrics = wsoldeploy.evaluate(glas_directory, model=stain_model)
    assert metrics["images"] == 1
    assert metrics["without_truth"] == 1
    assert metrics["dice"] > 99


def test_fold_defines_validation_split(fold_directory):
    assert load_labels(fold_directory, ["val"], images="tiles") == {"n/valid.png": "normal", "t/valid.png": "tumor"}


def test_fold_is_evaluated_against_masks(fold_directory, stain_model):
    metrics = wsoldeploy.evaluate(fold_directory, images="tiles", model=stain_model)
    expected = {"images": 2, "auc": 100, "background_clear": 100, "top1_cls": 100}
    assert {name: metrics[name] for name in expected} == expected
    assert metrics["pxap"] > 99


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["image,mask,class"], "line 1, is not of the form image,mask,class"),
        (["1.png,m.png,"], "line 1, is not of the form image,mask,class"),
        (["1.png,,normal", "1.png,,tumor"], "line 2, lists 1.png again"),
        ([], "lists no images"),
    ],
)
def test_fold_file_rejects_invalid_rows(lines, message):
    with pytest.raises(InputError, match=message):
        load_labels(write_lines("train_s_0_f_0.csv", *lines), images=".")


def test_fold_directory_rejects_several_folds():
    write_lines(write_csv_fold(Path("folds")) / "train_s_0_f_1.csv")
    with pytest.raises(InputError, match="several folds"):
        load_dataset("folds")


def test_tumor_tile_without_mask_fails_evaluation(run_cli, stain_model):
    write_tile_and_mask("1.png", "m.png")
    for name in ("2.png", "3.png"):
        save_image(create_tissue_image(TUMOR_BOX), name)
    write_lines("tiles.csv", "path,label,mask", "1.png,tumor,m.png", "2.png,tumor,", "3.png,tumor,missing.png")
    result = run_cli("evaluate", "tiles.csv", "--model", stain_model, "--json", expected_status=1)
    assert json.loads(result.out)["failed"] == 2
    assert "has no mask" in result.err
    assert "missing.png cannot be read" in result.err


def test_fold_is_histology(fold_directory):
    assert load_dataset(fold_directory, "tiles").is_histology
