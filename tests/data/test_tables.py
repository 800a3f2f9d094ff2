from pathlib import Path

import pytest

from tests.support.datasets import load_labels
from tests.support.files import write_lines
from wsoldeploy import InputError
from wsoldeploy.data.dataset import TRAINING_SPLITS, load_dataset
from wsoldeploy.data.samples import Sample
from wsoldeploy.data.text_files import read_lines


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na/1.jpg,cat\nb.jpg,red fox\n",
        "\ufeffFile Name;Class\r\na\\1.jpg;cat\r\n\r\n;\r\n./b.jpg;red fox\r\n",
        'My pets\n\n LABEL \t path \tnote\r cat \t a/1.jpg \r"red fox"\tb.jpg\tshy\r',
        "path,label\na/1.jpg,cat\npath,label\nb.jpg,red fox\na/1.jpg,cat",
        "sep=|\nname|path|label\nTom|a/1.jpg|cat\nTod|b.jpg|red\u00a0 fox",
    ],
    ids=["plain", "spreadsheet", "title and tabs", "concatenated", "preferred header"],
)
def test_label_table_accepts_dialect(text):
    Path("t.csv").write_bytes(text.encode())
    assert load_labels("t.csv") == {"a/1.jpg": "cat", "b.jpg": "red fox"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.jpg,cat", "needs a header row"),
        (b"path,label", "no rows"),
        (b"path,label,Label\na.jpg,cat,dog", "two columns"),
        (b"path,label\na.jpg,", "line 2, has no 'label'"),
        (b"path,label\na.jpg,fox, red", "line 2, has more cells"),
        (b'path,label\na.jpg,"cat\nb.jpg,dog', "quote"),
        (b"path,label,split\na.jpg,cat,train\na.jpg,cat,test", "line 3, lists a.jpg again"),
        (b"path,label,split\na.jpg,cat,holdout", "'holdout'"),
        (b"path,label\na.jpg,b\xe4r", "save it as UTF-8"),
    ],
)
def test_label_table_rejects_invalid_content(content, message):
    Path("t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_dataset("t.csv")


@pytest.mark.parametrize(("group", "expected"), [(None, "p1"), ("patient", "p1"), ("site", "s1")])
def test_label_table_defines_splits_and_groups(group, expected):
    write_lines("d/labels.csv", "path,label,split,Patient,Site", "1.jpg,a,train,p1,s1", "2.jpg,a,test,p2,s2")
    samples = load_dataset("d", group=group).load_split(TRAINING_SPLITS).samples
    assert samples == [Sample("1.jpg", Path("d/1.jpg"), ("a",), expected)]


def test_label_table_requires_group_column():
    with pytest.raises(InputError, match="'slide'"):
        load_dataset(write_lines("t.csv", "path,label", "1.jpg,a"), group="slide")


def test_label_table_resolves_paths_in_image_directory():
    Path("photos").mkdir()
    dataset = load_dataset(write_lines("d/t.csv", "path,label", "1.jpg,a"), images="photos")
    assert dataset.load_split(TRAINING_SPLITS).samples[0].path == Path("photos/1.jpg")


def test_read_lines_strips_byte_order_mark_and_blank_lines():
    Path("classes.txt").write_bytes("\ufeffcat \r\n\r\nred fox\rdog".encode())
    assert read_lines(Path("classes.txt")) == ["cat", "red fox", "dog"]
