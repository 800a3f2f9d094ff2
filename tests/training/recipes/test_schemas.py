from pathlib import Path

import pytest

from tests.support.files import EXAMPLES, ROOT
from wsoldeploy import InputError
from wsoldeploy.inference.model_file import list_built_in_models, load_model_file
from wsoldeploy.training.recipes.schemas import HeadRecipe, read_model_recipe

RECIPE_PATH = ROOT / "export/objects.toml"


@pytest.mark.parametrize("name", list_built_in_models())
def test_built_in_model_matches_recipe(name):
    recipe, manifest = read_model_recipe(ROOT / f"export/{name}.toml", EXAMPLES), load_model_file(name).manifest
    assert recipe.name == name
    assert recipe.description == manifest.description
    assert recipe.license == manifest.license
    if manifest.tissue:
        assert recipe.histology.mpp == manifest.tissue.mpp
    elif manifest.classes:
        assert recipe.classifier.name == manifest.backbone
    elif isinstance(recipe, HeadRecipe):
        assert load_model_file(recipe.head.model).manifest.backbone == manifest.backbone
        assert recipe.head.size == manifest.input.size
    else:
        assert recipe.backbone.name == manifest.backbone
        assert recipe.backbone.size == manifest.input.size
        assert recipe.distillation.epochs == len(manifest.curves.selection)


def test_read_model_recipe_accepts_bom_and_crlf():
    Path("recipe.toml").write_text(RECIPE_PATH.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_model_recipe(Path("recipe.toml"), EXAMPLES) == read_model_recipe(RECIPE_PATH, EXAMPLES)


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("[training]", "[training", "not valid TOML"),
        ("embed =", "embedd =", "backbone.embedd"),
        ("held_out = ", "held_out = 2", "pseudo_labels.held_out"),
        ("format_version = 1", 'method = "cam"', "pass it to train as `method`"),
        ("", "", "does not exist: pass a dataset as `calibrate`"),
    ],
)
def test_read_model_recipe_rejects_invalid_recipe(old_text, new_text, message):
    Path("recipe.toml").write_text(RECIPE_PATH.read_text().replace(old_text, new_text))
    with pytest.raises(InputError, match=message):
        read_model_recipe(Path("recipe.toml"))
