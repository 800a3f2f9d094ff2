import pytest

from tests.support.files import write_lines
from wsoldeploy import InputError
from wsoldeploy.pseudo_labels.semantic.prompts import read_prompts, read_prompts_of_words

pytestmark = pytest.mark.slow


def test_read_prompts_defaults_to_normalized_class_name():
    assert read_prompts(["004.Groove_billed_Ani"], None) == {
        "004.Groove_billed_Ani": ["a photo of a Groove billed Ani."]
    }


def test_read_prompts_uses_table_and_wildcard():
    path = write_lines("prompts.csv", "label,prompt", "7,a crow", "7,a black bird", '*,"{}, a bird"')
    assert read_prompts(["7", "01.Ani"], path) == {"7": ["a crow", "a black bird"], "01.Ani": ["Ani, a bird"]}


def test_read_prompts_rejects_numeric_class_without_prompt():
    with pytest.raises(InputError, match="numbers: '7'"):
        read_prompts(["7"], None)


def test_read_prompts_rejects_unknown_label():
    with pytest.raises(InputError, match="line 2, has the label 'raven'"):
        read_prompts(["crow"], write_lines("prompts.csv", "label,prompt", "raven,a raven"))


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (["c07", "7", "n01440764", "A"], []),
        (["class_1", "class_2"], []),
        (["tv", "004.Blue_Jay", "x9"], ["tv", "004.Blue_Jay"]),
        (["wine glass", "glass"], ["wine glass", "glass"]),
    ],
)
def test_read_prompts_of_words_omits_codes(classes, expected):
    assert list(read_prompts_of_words(classes, None, ["{}"])) == expected


def test_read_prompts_of_words_keeps_code_that_has_row(tmp_path):
    (path := tmp_path / "prompts.csv").write_text("label,prompt\nc1,a dog\n")
    assert read_prompts_of_words(["c1", "c2"], path, ["{}"]) == {"c1": ["a dog"]}
