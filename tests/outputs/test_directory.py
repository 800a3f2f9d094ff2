"""File ownership and markers, through `OutputDirectory`."""

from pathlib import Path

import pytest

from tests.support.files import write_lines
from wsoldeploy import InputError
from wsoldeploy.outputs.directory import OutputDirectory
from wsoldeploy.outputs.markers import CommandMarker
from wsoldeploy.outputs.ownership import FileRecord, OutputFile, open_ledger

OUTPUT = Path("out")


def acquire_directory(command="train", **settings):
    marker = CommandMarker(command=command, settings=settings, results=["a.txt", "page.html"], scratch=[".work"])
    return OutputDirectory.acquire(OUTPUT, marker)


def write_output(content, name="a.txt", **settings):
    with acquire_directory(**settings) as directory:
        return directory.write_file(OutputFile(name, content))


def test_write_file_replaces_own_content():
    write_output(b"first")
    assert write_output([b"sec", b"ond"])
    assert (OUTPUT / "a.txt").read_bytes() == b"second"


def test_write_file_keeps_modification_time_of_equal_content():
    write_output(b"first")
    expected = (OUTPUT / "a.txt").stat()
    write_output(b"first")
    assert (OUTPUT / "a.txt").stat().st_ino == expected.st_ino


def test_write_file_keeps_edited_content():
    write_output(b"first")
    (OUTPUT / "a.txt").write_bytes(b"edited")
    assert [write_output(content) for content in (b"first", b"second", b"third")] == [False] * 3
    assert (OUTPUT / "a.txt").read_bytes() == b"edited"
    assert not list(OUTPUT.glob(".unfinished-*"))


def test_write_file_keeps_old_content_if_rendering_fails():
    def iterate_chunks():
        yield b"partial"
        raise OSError("rendering failed")

    write_output(b"first")
    with pytest.raises(OSError, match="rendering failed"):
        write_output(iterate_chunks())
    assert (OUTPUT / "a.txt").read_bytes() == b"first"


@pytest.mark.parametrize("title", ["run · wsoldeploy", "notes"])
def test_write_file_loses_no_page_without_ledger(title):
    write_output(b"first")
    (OUTPUT / ".wsoldeploy.sqlite").unlink()
    content = write_lines(OUTPUT / "page.html", f"<title>{title}</title>").read_bytes()
    is_generated = title.endswith("wsoldeploy")
    assert write_output(b"new", "page.html") == is_generated
    assert (OUTPUT / (".page.html.backup" if is_generated else "page.html")).read_bytes() == content


def test_write_file_keeps_unrecorded_page_with_ledger():
    write_output(b"first")
    write_lines(OUTPUT / "page.html", "<title>run · wsoldeploy</title>")
    assert not write_output(b"new", "page.html")


def test_acquire_rejects_other_settings_once_results_exist():
    write_output(b"first", seed=0)
    with pytest.raises(InputError, match="differs in seed"):
        write_output(b"second", seed=1)


def test_acquire_rejects_other_command():
    write_output(b"first")
    with pytest.raises(InputError, match="of another command"):
        write_output(b"second", command="annotate")


def test_acquire_rejects_file():
    write_lines(OUTPUT)
    with pytest.raises(InputError, match="is a file"):
        write_output(b"first")


@pytest.mark.parametrize(("seed", "is_kept"), [(0, True), (1, False)])
def test_acquire_keeps_resume_state_only_for_same_settings(seed, is_kept):
    with acquire_directory(seed=0):
        state_path = write_lines(OUTPUT / ".work/state")
    with acquire_directory(seed=seed):
        assert state_path.exists() == is_kept


def test_ledger_iterates_all_pages_of_one_directory(tmp_path):
    expected = [f"voc/{index:04}.xml" for index in range(2001)]
    with open_ledger(tmp_path) as ledger:
        for name in (*expected, "voc.txt", "voc0", "voc2/a.xml"):
            ledger.set_record(name, FileRecord("", "", None))
        assert [name for name, _ in ledger.iterate_records("voc")] == expected


def test_ledger_stores_names_that_are_not_unicode(tmp_path):
    name, record = "masks/\udce9.png.png", FileRecord("checksum", "signature", "\udce9.png")
    with open_ledger(tmp_path) as ledger:
        ledger.set_record(name, record)
        assert ledger.get_input_records("masks", "\udce9.png") == {name: record}
