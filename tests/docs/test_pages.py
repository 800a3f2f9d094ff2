"""Static checks of the manual against the code."""

import ast
import re
import tomllib

import pytest
import typer

from docs.generate_reference import REFERENCE_DIRECTORY, render_pages
from tests.support.files import EXAMPLES, ROOT
from tests.support.markdown import PAGES, list_anchors, list_cli_commands, list_code_blocks, list_link_targets
from wsoldeploy import ImageError, Metrics
from wsoldeploy.cli.localize import insert_default_ray_address
from wsoldeploy.cli.main import app
from wsoldeploy.inference.manifest import Manifest
from wsoldeploy.outputs.writers import WRITERS
from wsoldeploy.pseudo_labels.registry import SOURCE_NAMES
from wsoldeploy.training.methods.registry import METHOD_NAMES
from wsoldeploy.vision.images import decode_image
from wsoldeploy.workflows.evaluate import OracleMetrics

PILLOW_MESSAGE = "image file is truncated"


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def parse_command(arguments):
    """Raise the CLI's usage error for an invalid command line, without running it."""
    name, *options = insert_default_ray_address(arguments)
    typer.main.get_group(app).commands[name].make_context(name, options)


@pytest.fixture(scope="module")
def source_strings():
    """The text of each string literal in the package. The fields of an f-string are replaced with an ellipsis."""
    strings = []
    for path in (ROOT / "wsoldeploy").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.JoinedStr):
                strings.append("".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                strings.append(node.value)
    return strings


@pytest.mark.parametrize("file_name", ["cli.md", "python.md"])
def test_generated_reference_is_current(file_name):
    actual = (REFERENCE_DIRECTORY / file_name).read_text(encoding="utf-8")
    assert actual == render_pages()[file_name], "run: python docs/generate_reference.py"


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    for target in list_link_targets(page):
        if not target.startswith("https://"):
            relative_path, _, anchor = target.partition("#")
            path = (ROOT / page).parent / relative_path if relative_path else ROOT / page
            assert path.exists(), target
            assert not anchor or anchor in list_anchors(path), target


def test_index_links_to_every_page():
    linked_paths = {
        (ROOT / "docs" / target.partition("#")[0]).resolve() for target in list_link_targets("docs/index.md")
    }
    expected_paths = {(ROOT / page).resolve() for page in PAGES if page.startswith(("docs/", "models/"))}
    assert expected_paths - linked_paths == {(ROOT / "docs/index.md").resolve()}


@pytest.mark.parametrize("page", [page for page in PAGES if list_code_blocks(page, "sh")])
def test_documented_commands_parse(page):
    for _, script in list_code_blocks(page, "sh"):
        for arguments in list_cli_commands(script):
            parse_command(arguments)
        for script_path in re.findall(r"^python (\S+\.py)", script, re.MULTILINE):
            assert (ROOT / script_path).is_file()


def test_parse_command_rejects_unknown_option():
    with pytest.raises(Exception, match="No such option"):
        parse_command(["localize", "photos/", "--unknown"])


@pytest.mark.parametrize("path", sorted((ROOT / "export").glob("*.toml")), ids=lambda path: path.name)
def test_recipe_header_command_passes_its_data(path):
    text = path.read_text(encoding="utf-8")
    (arguments,) = list_cli_commands("\n".join(re.findall(r"^#\s+(wsoldeploy .*)", text, re.MULTILINE)))
    parse_command(arguments)
    assert arguments[:3] == ["export", f"export/{path.name}", "--calibrate"]
    assert tomllib.loads(text)["photos"].startswith("data/")


@pytest.mark.parametrize(
    "message", sorted(set(re.findall(r'"([^"]+)"', read_page("docs/guides/troubleshooting.md"))) - {PILLOW_MESSAGE})
)
def test_troubleshooting_message_occurs_in_source(message, source_strings):
    pattern = re.compile(".*".join(re.escape(fragment.strip()) for fragment in message.split("…")))
    assert any(map(pattern.search, source_strings))


def test_troubleshooting_message_of_pillow_is_raised():
    with pytest.raises(ImageError, match=PILLOW_MESSAGE):
        decode_image((EXAMPLES / "cat.jpg").read_bytes()[:10_000])


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("docs/concepts/methods.md", METHOD_NAMES),
        ("docs/concepts/pseudo-labels.md", SOURCE_NAMES),
        ("docs/guides/localize.md", list(WRITERS)),
        ("docs/reference/metrics.md", [*Metrics.__annotations__, *OracleMetrics.__annotations__]),
        ("docs/reference/model-file.md", [field.alias for field in Manifest.model_fields.values()]),
    ],
)
def test_page_covers_all_names(page, names):
    assert [name for name in names if f"`{name}`" not in read_page(page)] == []


def test_development_page_names_existing_modules():
    paths = re.findall(r"`([\w/]+/\w+\.py)`", read_page("docs/development.md"))
    assert paths
    assert [path for path in paths if not (ROOT / "wsoldeploy" / path).exists() and not (ROOT / path).exists()] == []


def test_ci_runs_test_command_of_readme():
    _, test_command = list_code_blocks("README.md", "sh")[1]
    assert test_command.strip() in read_page(".ci/run").splitlines()
