"""Checks for the optional dependency groups of `pyproject.toml`."""

from importlib.util import find_spec

from wsoldeploy.utils.errors import RuntimeEnvironmentError

_MODULES_BY_EXTRA = {
    "ray": ("ray", "pyarrow"),
    "train": ("torch", "torchvision", "timm", "onnxscript", "open_clip", "transformers", "optuna"),
}


def format_install_hint(extra: str) -> str:
    return f'In the checkout, use "uv run --extra {extra} ..." or run: pip install ".[{extra}]"'


def require_extra(extra: str) -> None:
    """Raise `RuntimeEnvironmentError` unless all modules of `extra` are installed."""
    if missing_module := next((name for name in _MODULES_BY_EXTRA[extra] if not find_spec(name)), None):
        raise RuntimeEnvironmentError(
            f"The {extra} extra is required, but {missing_module} is not installed. {format_install_hint(extra)}"
        )
