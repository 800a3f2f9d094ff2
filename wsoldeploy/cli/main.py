"""The `wsoldeploy` command. Each subcommand imports its libraries when it runs, which keeps `--help` fast."""

import errno
import functools
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer

from wsoldeploy import __version__
from wsoldeploy.cli import console, evaluate, localize, models, serve, train
from wsoldeploy.utils.constants import MAX_IMAGE_PIXELS
from wsoldeploy.utils.errors import PARAMETER_PATTERN, UsageError, format_exception

_COMMANDS: dict[str, Callable[..., None]] = {
    "localize": localize.run_localize,
    "train": train.run_train,
    "annotate": train.run_annotate,
    "export": models.run_export,
    "evaluate": evaluate.run_evaluate,
    "study": train.run_study,
    "info": models.run_info,
    "serve": serve.run_serve,
    "demo": serve.run_demo,
    "space": serve.run_space,
    "publish": models.run_publish,
}

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"wsoldeploy {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Localize objects in images, with models that are trained without ground-truth boxes."""


def _configure_pillow_for(command: Callable[..., None]) -> Callable[..., None]:
    """Pillow's settings are process-wide, so the CLI changes them, and the library does not."""

    @functools.wraps(command)
    def run_command(**options: Any) -> None:
        from PIL import Image

        Image.MAX_IMAGE_PIXELS = MAX_IMAGE_PIXELS
        warnings.filterwarnings(
            "ignore", module="PIL|pydicom"
        )  # its warnings about unusual metadata do not name the file
        command(**options)

    return run_command


for _name, _command in _COMMANDS.items():
    app.command(_name)(_configure_pillow_for(_command))


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    arguments = localize.insert_default_ray_address(sys.argv[1:])
    with console.connect_library(functools.partial(_replace_parameter_names, arguments[:1])):
        try:
            app(arguments, prog_name="wsoldeploy")
        except (UsageError, OSError) as error:
            is_disk_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            _exit_with_error(
                f"{error}. Free disk space, and run the same command to resume." if is_disk_full else str(error)
            )
        except ImportError as error:
            _exit_with_error(f"Cannot import a dependency ({format_exception(error)}). Reinstall wsoldeploy.")
        except MemoryError:
            _exit_with_error("Out of memory. Free memory or use fewer images, and run the same command to resume.")


def _exit_with_error(message: str) -> NoReturn:
    print(f"Error: {console.format_message(message)}", file=sys.stderr)
    sys.exit(2)


def _replace_parameter_names(command_names: list[str], message: str) -> str:
    """Replace each Python parameter name in `message` with its CLI spelling, preferably that of the running command."""
    if not PARAMETER_PATTERN.search(message):
        return message
    commands = typer.main.get_group(app).commands
    spellings = {
        parameter.name: parameter.opts[0] if parameter.param_type_name == "option" else parameter.metavar
        for name in (*reversed(list(commands)), *command_names)
        if name in commands
        for parameter in commands[name].params
    }
    return PARAMETER_PATTERN.sub(lambda match: spellings.get(match[1]) or match[0], message)
