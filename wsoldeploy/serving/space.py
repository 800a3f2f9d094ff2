"""Writing the demo as a directory that runs as a Hugging Face Space."""

import filecmp
import shutil
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from string import Template

from packaging.requirements import Requirement

from wsoldeploy.inference.hub import DATA_SUFFIX, upload_files, validate_repository_name
from wsoldeploy.inference.model_file import list_built_in_models, load_model_file
from wsoldeploy.utils.arguments import reject_arguments
from wsoldeploy.utils.errors import InputError
from wsoldeploy.utils.files import PACKAGE_DIRECTORY, RESOURCE_NAMES, get_resource_path, write_atomically, write_file

# A Space installs the Gradio version of its front matter, has no GPU, and exports no model.
_OMITTED_REQUIREMENTS = ("gradio", "onnxruntime-gpu", "onnxscript")


def create_space(
    directory: Path,
    models: Sequence[str],
    examples: Sequence[Path],
    *,
    lite: bool,
    push: str | None = None,
    public: bool = False,
    replace: bool = False,
) -> str | None:
    """Write the Space. If `push` names a repository, upload it, and return its URL.

    Existing files must have the same content, so that the call can be repeated after a failed upload.
    """
    if push:
        validate_repository_name(push)
    else:
        reject_arguments("requires `push`", public=public or None, replace=replace or None)
    contents = _render_space_files(models, examples, lite=lite)
    paths = {name: directory / name for name in contents}
    if conflicts := [name for name, path in paths.items() if path.exists() and not _has_content(path, contents[name])]:
        raise InputError(
            f"{directory} already contains a different {conflicts[-1]}: choose a new directory, or move it."
        )
    for name, path in paths.items():
        _write_content(path, contents[name])
    return upload_files(paths, push, "space", public=public, replace=replace) if push else None


def list_space_requirements(*, lite: bool) -> list[str]:
    """Return this package's requirements for a Linux platform on which it uses the CPU build of ONNX Runtime."""
    environment = {"sys_platform": "linux", "platform_machine": "aarch64", "extra": "" if lite else "train"}
    return sorted(
        {
            f"{requirement.name}{requirement.specifier}"
            for requirement in map(Requirement, metadata.requires("wsoldeploy") or [])
            if requirement.name not in _OMITTED_REQUIREMENTS
            and (not requirement.marker or requirement.marker.evaluate(environment))
        }
    )


def _render_space_files(models: Sequence[str], examples: Sequence[Path], *, lite: bool) -> dict[str, bytes | Path]:
    """The package's source is copied beside `app.py`, since a Space installs its requirements before it has files."""
    source_paths = _list_files(PACKAGE_DIRECTORY, PACKAGE_DIRECTORY.name)
    for name in RESOURCE_NAMES:
        source_paths |= _list_files(get_resource_path(name), f"{PACKAGE_DIRECTORY.name}/bundled/{name}")
    model_expressions = []
    for index, model in enumerate(models, start=1):
        model_file, stem = load_model_file(model), f"models/{index}"
        if model in list_built_in_models():
            model_expressions.append(repr(model))
            continue
        if data_path := model_file.data_path:  # in its own directory, since two data files may have the same name
            source_paths[f"{stem}/{data_path.name}"] = data_path
            stem = f"{stem}/model"
        model_expressions.append(f'APP_DIRECTORY / "{stem}.onnx"')
        source_paths |= {f"{stem}.onnx": model_file.path, f"{stem}.md": model_file.path.with_suffix(".md")}
    example_paths = {f"examples/{index}/{path.name}": path for index, path in enumerate(examples, start=1)}
    contents: dict[str, bytes | Path] = {
        name: path for name, path in (source_paths | example_paths).items() if path.is_file()
    }
    contents["requirements.txt"] = "".join(f"{line}\n" for line in list_space_requirements(lite=lite)).encode()
    variables = {
        "gradio": metadata.version("gradio"),
        "models": ", ".join(model_expressions),
        "examples": list(example_paths),
    }
    for template_path in get_resource_path("export/space").glob("*.in"):
        text = Template(template_path.read_text(encoding="utf-8")).substitute(variables)
        if template_path.stem == "dot-gitattributes" and any(name.endswith(DATA_SUFFIX) for name in contents):
            text += f"*{DATA_SUFFIX} filter=lfs diff=lfs merge=lfs -text\n"
        contents[template_path.stem.replace("dot-", ".")] = text.encode()
    return contents


def _has_content(path: Path, content: bytes | Path) -> bool:
    return path.read_bytes() == content if isinstance(content, bytes) else filecmp.cmp(path, content, shallow=False)


def _write_content(path: Path, content: bytes | Path) -> None:
    if isinstance(content, bytes):
        write_file(path, content)
    else:
        with write_atomically(path) as temporary_path:
            shutil.copyfile(content, temporary_path)


def _list_files(directory: Path, prefix: str) -> dict[str, Path]:
    paths = (path for path in sorted(directory.rglob("[!.]*")) if path.is_file() and path.suffix != ".pyc")
    return {f"{prefix}/{path.relative_to(directory).as_posix()}": path for path in paths}
