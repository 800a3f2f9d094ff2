"""Runs the demo without torch, as a lite Space does. The first argument is a directory that controls loading.

While that directory has a file `hold`, a request for the model `slow` creates the file `waiting`, and blocks.
"""

import sys
import time
from pathlib import Path

from wsoldeploy.cli.main import main
from wsoldeploy.serving.model_pool import ModelPool


class TorchBlocker:
    @staticmethod
    def find_spec(name, *_):
        if name in ("torch", "torchvision", "timm", "open_clip", "transformers"):
            raise ModuleNotFoundError(name=name)


def get_localizer_after_release(pool, name):
    while name == "slow" and (control_directory / "hold").exists():
        (control_directory / "waiting").touch()
        time.sleep(0.02)
    return get_localizer(pool, name)


if __name__ == "__main__":
    control_directory, sys.argv[1] = Path(sys.argv[1]), "demo"
    get_localizer, ModelPool.get_localizer = ModelPool.get_localizer, get_localizer_after_release
    sys.meta_path.insert(0, TorchBlocker)
    main()
