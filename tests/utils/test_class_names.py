import pytest

from wsoldeploy.utils.class_names import (
    find_class_index,
    match_labels_to_classes,
    normalize_class_name,
    sort_class_names,
)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("004.Groove_billed_Ani", "Groove billed Ani"),
        ("3d_printer", "3d printer"),
        ("1.5", "1.5"),
        ("Ba\u0308r", "B\u00e4r"),
        ("_", "_"),
    ],
)
def test_normalize_class_name_removes_prefix_and_underscores(name, expected):
    assert normalize_class_name(name) == expected


def test_sort_class_names_orders_numbers_by_value():
    assert sort_class_names(["cat", "10", "9", "ant", "cat"]) == ["9", "10", "ant", "cat"]


@pytest.mark.parametrize(
    ("name", "expected"), [("groove-billed ani", 0), ("2_crane", 2), ("crane", None), ("heron", None)]
)
def test_find_class_index_requires_unique_match(name, expected):
    assert find_class_index(name, ["004.Groove_billed_Ani", "1_Crane", "2_crane"]) == expected


def test_match_labels_treats_numbers_as_indices():
    assert match_labels_to_classes(["1", "2", "7", "Cat"], ["cat", "dog"]) == {"1": 1, "Cat": 0}


def test_match_labels_treats_numbers_as_names_if_classes_are_numeric():
    assert match_labels_to_classes(["0", "10"], ["9", "10"]) == {"10": 1}
