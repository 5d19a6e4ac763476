"""Which files a command may replace, and what a killed command leaves."""

import os
import signal
import tempfile

import pytest

from denet_d2.errors import UserError
from denet_d2.files import LEDGER, OutputFolder, write_atomically


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_command_replaces_only_its_own_unchanged_files(tmp_path):
    out = tmp_path / "out"
    OutputFolder(out, "predict").check("deep/a.txt")
    assert not out.exists()
    for content in ("first", "second"):
        OutputFolder(out, "predict").write("deep/a.txt", content)
    out = out.rename(tmp_path / "moved")
    OutputFolder(out, "predict").write("deep/a.txt", "third")
    with pytest.raises(UserError, match="`denet demo` did not write it"):
        OutputFolder(out, "demo").write("deep/a.txt", "other")
    assert (out / "deep/a.txt").read_text() == "third"
    (out / "deep/a.txt").write_text("THIRD")
    (out / "link").symlink_to("absent")
    for name in ("deep/a.txt", "deep", "deep/a.txt/b.txt", "link", "link/b.txt"):
        with pytest.raises(UserError):
            OutputFolder(out, "predict").write(name, "fourth")
    assert (out / "deep/a.txt").read_text() == "THIRD"


def test_an_input_is_never_replaced(tmp_path):
    OutputFolder(tmp_path, "svd").write("model", "weights")
    (tmp_path / "soft").symlink_to("model")
    (tmp_path / "hard").hardlink_to(tmp_path / "model")
    for spelling in ("model", "soft", "hard", f"../{tmp_path.name}/model"):
        with pytest.raises(UserError, match="is an input"):
            OutputFolder(tmp_path, "svd", [tmp_path / spelling], lambda _: True).check("model")


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(UserError), OutputFolder(tmp_path, "predict").writing("a") as draft:
        draft.write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert names(tmp_path) == ["a"] and (tmp_path / "a").read_text() == "theirs"


def test_staged_files_come_all_or_none_and_need_no_ledger(tmp_path):
    def export(version):
        out = OutputFolder(tmp_path, "export", (), lambda p: "ours" in p.read_text(), ledger=False)
        with out.staging() as scratch:
            for name in ("m.xml", "m.bin"):
                (scratch / name).write_text(f"ours {version}")

    export(1)
    export(2)
    (tmp_path / "m.bin").write_text("theirs")
    with pytest.raises(UserError, match=r"m\.bin"):
        export(3)
    assert names(tmp_path) == ["m.bin", "m.xml"] and (tmp_path / "m.xml").read_text() == "ours 2"


def test_a_torn_ledger_loses_no_other_file(tmp_path):
    OutputFolder(tmp_path, "predict").write("a", "1")
    with (tmp_path / LEDGER).open("a") as ledger:
        ledger.write('\n["predict", "b')
    OutputFolder(tmp_path, "predict").write("b", "2")
    OutputFolder(tmp_path, "predict").check("a", "b")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_drafts_of_the_killed_are_deleted_and_those_of_the_living_are_not(tmp_path, monkeypatch):
    out, temporary = OutputFolder(tmp_path / "out", "predict"), tmp_path / "tmp"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    if not (child := os.fork()):
        try:
            with out.writing("a.jpg") as draft, out.staging():
                draft.write_text("half")
                os.kill(os.getpid(), signal.SIGKILL)
        finally:
            os._exit(1)
    os.waitpid(child, 0)
    assert len(names(out.folder)) == len(names(temporary)) == 1
    (out.folder / ".partial-notes").write_text("the user's")
    with out.writing("b") as draft, out.staging():
        draft.write_text("whole")
        write_atomically(out.folder / "c", "meanwhile")
    assert names(out.folder) == [LEDGER, ".partial-notes", "b", "c"] and not names(temporary)
