import pytest

from wsoldeploy.data.label_tables.labels import parse_labels


def parse_cells(cells, is_plural=False):
    labels_by_cell, _ = parse_labels({cell: cells.count(cell) for cell in cells}, is_plural=is_plural)
    return [labels_by_cell[cell] for cell in cells]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["caf\u00e9", "cafe\u0301"], "caf\u00e9"),
        (["1", "1.0", "1.00", "01", "1.000e+00"], "1"),
        (["Red Fox", "red_fox", "red\u00a0 fox", "red fox\u200b"], "red fox"),
        (["TRUE", "True", "True"], "True"),
        (["Cat", "cat"], "cat"),
    ],
)
def test_parse_labels_merges_equivalent_spellings(cells, expected):
    assert parse_cells(cells) == [(expected,)] * len(cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "-1", "1.5", "10"],
        ["A", "A+", "A-"],
        ["sea", "lion", "sea lion"],
        ["fox", "fox, red", "tench, Tinca tinca"],
        [f"{fruit}, {state}" for fruit in ("fig", "pear", "plum") for state in ("raw", "dried")],
        ["black & white", "black"],
        ["Cardigan", "cardigan", *(f"{initial}{index}" for initial in "Xy" for index in range(10))],
    ],
)
def test_parse_labels_keeps_distinct_names(cells):
    assert parse_cells(cells) == [(cell,) for cell in cells]


@pytest.mark.parametrize(
    "cell",
    ["a;b", "b | a;", "a,b", "a, b", "a b", "a+b", "['a', 'b']", '["b","a"]', "['a' 'b']", "{'a', 'b'}", "[a, b]"],
)
def test_parse_labels_splits_list(cell):
    assert parse_cells(["a", "b", cell, "[]"], is_plural=True) == [("a",), ("b",), ("a", "b"), ()]


@pytest.mark.parametrize(
    ("cells", "is_plural", "expected"),
    [
        (["16 0", "7"], False, [("0", "16"), ("7",)]),
        (["[0 1]", "[2]"], False, [("0", "1"), ("2",)]),
        (["red fox;fox, arctic"], True, [("fox, arctic", "red fox")]),
        (["red fox", "arctic fox", "fox"], True, [("red fox",), ("arctic fox",), ("fox",)]),
        (["wax missing,wick", "wick"], False, [("wax missing", "wick"), ("wick",)]),
    ],
)
def test_parse_labels_uses_one_separator(cells, is_plural, expected):
    assert parse_cells(cells, is_plural) == expected
