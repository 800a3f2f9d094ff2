import pytest

from wsoldeploy.training.methods.registry import METHODS, load_method_class

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", METHODS)
def test_registry_name_equals_method_name(name):
    """A checkpoint stores `method_name`, and is loaded through the registry."""
    assert load_method_class(name).method_name == name


@pytest.mark.parametrize("name", METHODS)
def test_searched_keys_are_settings(name):
    method_class = load_method_class(name)
    assert set(method_class.searched_keys) <= set(method_class.options_class().model_dump())
