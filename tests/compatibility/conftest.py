import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import torch

FIXTURES = Path(__file__).with_name("v1")
ORIGINAL_ROOT = "/tmp/v1"


@pytest.fixture(autouse=True)
def restore_fixtures(tmp_path):
    """Copy the fixtures to the working directory, and restore the paths and file times that git does not keep."""
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    for marker in (*tmp_path.glob("*/run.json"), *tmp_path.glob("*/wsoldeploy.json")):
        marker.write_text(marker.read_text().replace(ORIGINAL_ROOT, str(tmp_path)))
    for page in tmp_path.rglob("*.html"):
        page.touch()  # each command wrote its page last
    for journal in tmp_path.glob("*/.journal.sqlite"):
        with closing(sqlite3.connect(journal, autocommit=True)) as database:
            for (path,) in database.execute("SELECT path FROM images").fetchall():
                stat = (tmp_path / "shapes/test" / path.decode()).stat()
                signature = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
                database.execute(
                    "UPDATE images SET entry = json_set(entry, '$[0]', ?) WHERE path = ?", [signature, path]
                )


@pytest.fixture
def relocate_checkpoint(tmp_path):
    """Return a function that points a checkpoint's validation images at the copied fixtures."""

    def relocate(path):
        contents = torch.load(path, weights_only=True)
        for sample in contents["held_out"]:
            sample["path"] = sample["path"].replace(ORIGINAL_ROOT, str(tmp_path))
        torch.save(contents, path)
        return path

    return relocate
