"""A table gives the same samples however it is written, and arbitrary text gives samples or an `InputError`."""

import csv
import io
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.datasets import create_tree, load_splits
from wsoldeploy import InputError
from wsoldeploy.data.benchmark import read_numeric_rows

CLASSES = ["crow", "red fox", "caf\u00e9", "7"]
IMAGES = [f"images/n{index}.jpg" for index in range(5)]

seeded = settings(
    derandomize=True, database=None, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck)
)
dialects = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "lineterminator": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    }
)
titles = st.sampled_from([[], [["Export of 2024"]], [["Birds"], []]])
footers = st.sampled_from([[], [["Total", 5]], [[], []]])
label_sets = st.lists(st.sets(st.sampled_from(CLASSES), min_size=1), min_size=len(IMAGES), max_size=len(IMAGES))


def write_rows(path, rows, dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    Path(path).write_bytes(text.getvalue().encode("utf-8-sig"))


def encode_rows(encoding, names, all_labels):
    pairs = list(zip(names, map(sorted, all_labels), strict=True))
    if encoding == "one-hot":
        return [["image", *CLASSES], *([name, *(float(item in labels) for item in CLASSES)] for name, labels in pairs)]
    if encoding == "row per label":
        return [["id", "class"], *([name, label] for name, labels in pairs for label in labels)]
    format_cell = str if encoding == "list" else encoding.join
    return [["File Name", "Labels"], *([name, format_cell(labels)] for name, labels in pairs)]


@seeded
@given(
    all_labels=label_sets,
    encoding=st.sampled_from(["one-hot", "row per label", "list", ";", "|", ", "]),
    name_format=st.sampled_from(["images/n{}.jpg", "n{}", "N{}.JPG", r".\images\n{}.jpg", "/old/images/n{}.jpg"]),
    dialect=dialects,
    title=titles,
    footer=footers,
    rng=st.randoms(use_true_random=False),
)
def test_label_table_is_independent_of_its_encoding(all_labels, encoding, name_format, dialect, title, footer, rng):
    create_tree(IMAGES)
    header, *rows = encode_rows(encoding, map(name_format.format, range(len(IMAGES))), all_labels)
    rng.shuffle(rows)
    write_rows("d/labels.csv", [*title, header, *rows, *footer], dialect)
    assert load_splits() == {"all": dict(zip(IMAGES, map(tuple, map(sorted, all_labels)), strict=True))}


@seeded
@given(
    header=st.sampled_from(["", "path,label\n", "id;labels;split\n", "image,a,b\n"]),
    tokens=st.lists(st.sampled_from([*"n0 n1.jpg a 1 0 -1 train Total .. [ ] '".split(), *',,,;|"\n\n\r\0/ '])),  # noqa: SIM905
)
def test_label_table_gives_samples_or_names_itself_in_error(header, tokens):
    create_tree([*IMAGES, ("labels.csv", header + "".join(tokens))])
    try:
        splits, message = load_splits(), ""
    except InputError as error:
        splits, message = {}, str(error)
    assert message.startswith("d/labels.csv") or (splits and all(splits.values()))


@seeded
@given(sizes=st.lists(st.integers(1, 9999), min_size=1, max_size=5), dialect=dialects, title=titles, footer=footers)
def test_read_numeric_rows_is_independent_of_dialect(sizes, dialect, title, footer):
    rows = list(zip(IMAGES, sizes, strict=False))
    write_rows("sizes.txt", [*title, *rows, *footer], dialect)
    assert read_numeric_rows(Path("sizes.txt"), "id,size") == [(image_id, [size]) for image_id, size in rows]
