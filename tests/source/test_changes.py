"""An edit changes its own lines and no other byte, whether saved or applied by git."""

import json
import os
import stat
from pathlib import Path

import msgspec
import pytest

from gradblame import GradblameError
from gradblame.source import Program, diff, load_program, patch, save
from support.command import FAULTY, execute, notebook, write

OLD, NEW = "hidden += 1", "hidden = hidden + 1"
CELLS = notebook("import torch  # é", "", f"%%time\nx = 1\n{OLD}\ny = 2")


def compact(source):
    cells = [{"cell_type": "markdown", "source": OLD}, {"source": source, "cell_type": "code"}]
    content = {"nbformat": 4, "nbformat_minor": 0, "cells": [{**cells[1], "source": "1"}, *cells]}
    return json.dumps(content, separators=(",", ":"))


FORMS = {
    "plain.py": FAULTY.encode(),
    "bom.py": FAULTY.encode("utf-8-sig"),
    "bom-on-the-edited-line.py": f"{OLD}\n".encode("utf-8-sig"),
    "crlf.py": FAULTY.replace("\n", "\r\n").encode(),
    "cr.py": FAULTY.replace("\n", "\r").encode(),
    "mixed.py": FAULTY.replace("\n", "\r\n", 2).encode(),
    "latin-1.py": f"# coding: latin-1\n{FAULTY}".replace(OLD, f"é = 1; {OLD}").encode("latin-1"),
    "tabs.py": f"if True:\n\t{OLD}  \n".encode(),
    "form-feed.py": f"\f\n# \u2028\n{FAULTY}".encode(),
    "no-final-newline.py": f"x = 1\n{OLD}".encode(),
    "my földer/my script.py": FAULTY.encode(),
    "jupyter.ipynb": CELLS.encode(),
    "bom.ipynb": CELLS.encode("utf-8-sig"),
    "windows.ipynb": CELLS.replace("\\n", "\\r\\n").replace("\n", "\r\n").encode(),
    "mixed.ipynb": CELLS.replace('x = 1\\n",\n', 'x = 1\\n",\r\n').encode(),
    "vscode.ipynb": json.dumps(json.loads(CELLS), indent="\t").encode(),
    "colab.ipynb": compact(["a = 1 < 2\n", f"{OLD}\n"]).replace("<", "\\u003c").encode(),
    "one-string.ipynb": compact(f"x = 1\n{OLD}").encode(),
}


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def edited(name, old=OLD, new=NEW):
    before = load_program(name)
    file = "cell 2" if name.endswith(".ipynb") else name
    return before, before.with_text(file, before.text_of(file).replace(old, new))


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("by", ["save", "git"])
def test_only_the_edit_changes(tmp_path, name, by):
    write(tmp_path, {name: FORMS[name]})
    before, after = edited(name)
    if by == "save":
        save(before, after)
    else:
        ran = execute(tmp_path, "git", "apply", stdin=patch(before, after))
        assert ran.status == 0, ran.err
    head, _, tail = FORMS[name].rpartition(OLD.encode())
    assert Path(name).read_bytes() == head + NEW.encode() + tail


def test_new_lines_take_the_files_line_ends(tmp_path):
    write(tmp_path, {"a.py": FORMS["crlf.py"]})
    save(*edited("a.py", new=f"x = 1\n{NEW}"))
    assert b"exp()\r\nx = 1\r\nhidden = hidden + 1\r\n" in Path("a.py").read_bytes()


def test_a_cell_grows_as_jupyter_would_save_it(tmp_path):
    write(tmp_path, {"a.ipynb": notebook("1", OLD)})
    save(*edited("a.ipynb", new=f'é = "\\"\n{NEW}'))
    assert Path("a.ipynb").read_text("utf-8") == notebook("1", f'é = "\\"\n{NEW}')


def test_a_utf16_notebook_stays_utf16(tmp_path):
    write(tmp_path, {"a.ipynb": CELLS.encode("utf-16")})
    save(*edited("a.ipynb"))
    assert Path("a.ipynb").read_bytes() == CELLS.replace(OLD, NEW).encode("utf-16")


def test_a_character_that_the_encoding_lacks_loses_nothing(tmp_path):
    write(tmp_path, {"a.py": FORMS["latin-1.py"]})
    with pytest.raises(GradblameError, match="cannot hold"):
        save(*edited("a.py", new="λ = 1"))
    assert Path("a.py").read_bytes() == FORMS["latin-1.py"]


def test_saving_keeps_the_mode_and_the_link(tmp_path):
    write(tmp_path, {"real.py": FAULTY})
    Path("real.py").chmod(0o750)
    Path("link.py").symlink_to("real.py")
    save(*edited("link.py"))
    assert Path("link.py").is_symlink()
    assert NEW in Path("real.py").read_text()
    assert stat.S_IMODE(Path("real.py").stat().st_mode) == 0o750


def test_saving_keeps_hard_links(tmp_path):
    write(tmp_path, {"a.py": FAULTY + "# a long last line, which the edit removes\n"})
    os.link("a.py", "twin.py")
    before = load_program("a.py")
    save(before, before.with_text("a.py", FAULTY))
    assert Path("twin.py").samefile("a.py")
    assert Path("twin.py").read_text() == FAULTY


@pytest.mark.parametrize("may_give_away", [True, False])
def test_saving_keeps_the_owner_and_marks_the_time(tmp_path, monkeypatch, may_give_away):
    def refuse(*_):
        raise PermissionError

    write(tmp_path, {"a.py": FAULTY})
    owner = (54321, 54322) if os.geteuid() == 0 else (os.geteuid(), os.getgroups()[-1])
    os.chown("a.py", *owner)
    os.utime("a.py", (0, 0))
    if not may_give_away:
        monkeypatch.setattr("os.chown", refuse)
    save(*edited("a.py"))
    now = Path("a.py").stat()
    assert ((now.st_uid, now.st_gid), NEW in Path("a.py").read_text()) == (owner, True)
    assert now.st_mtime > 0


def test_a_failed_write_in_place_is_undone(tmp_path, monkeypatch):
    def fail_at_the_second(_descriptor):
        if next(calls) == 1:
            raise OSError(28, "No space left on device")

    calls = iter(range(3))
    write(tmp_path, {"a.py": FAULTY})
    os.link("a.py", "twin.py")
    monkeypatch.setattr("os.fsync", fail_at_the_second)
    with pytest.raises(GradblameError, match="No space left"):
        save(*edited("a.py"))
    assert [path.read_text() for path in tmp_path.iterdir()] == [FAULTY, FAULTY]


def test_a_full_disk_leaves_the_file_whole(tmp_path, monkeypatch):
    def full(_descriptor):
        raise OSError(28, "No space left on device")

    write(tmp_path, {"a.py": FAULTY})
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(GradblameError, match="No space left"):
        save(*edited("a.py"))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.py": FAULTY}


def test_copies_of_two_files_need_a_folder(tmp_path):
    write(tmp_path, {"a.py": FAULTY, "nets/b.py": "x = 1\n", "out/keep": ""})
    before, after = edited("a.py")
    after = after.with_text("nets/b.py", "x = 2\n")
    with pytest.raises(GradblameError, match="must be a folder"):
        save(before, after, "out.py")
    save(before, after, "out")
    assert Path("out/nets/b.py").read_text() == "x = 2\n"
    assert NEW in Path("out/a.py").read_text()
    assert Path("a.py").read_text() == FAULTY


def test_a_notebook_is_shown_cell_by_cell(tmp_path):
    write(tmp_path, {"a.ipynb": notebook("1", OLD)})
    expected = f"--- a/cell 2\t\n+++ b/cell 2\t\n@@ -1 +1 @@\n-{OLD}\n+{NEW}\n"
    assert diff(*edited("a.ipynb")) == expected


def test_two_scripts_are_compared_by_their_text(tmp_path):
    write(tmp_path, {"a.py": FAULTY, "b.py": FAULTY.replace(OLD, NEW)})
    assert f"-{OLD}\n+{NEW}\n" in diff(load_program("a.py"), load_program("b.py"))


def test_an_installed_package_is_not_the_users_to_edit(tmp_path):
    write(tmp_path, {"a.py": FAULTY})
    program = load_program("a.py")
    for file in (pytest.__file__, json.__file__, "missing.py", "cell 1", "<string>"):
        assert program.text_of(file) is None
        with pytest.raises(GradblameError, match="not a file of yours"):
            program.with_text(file, "")


def test_a_file_has_one_edit_however_it_is_spelled(tmp_path):
    write(tmp_path, {"a.py": FAULTY})
    program = load_program("./a.py").with_text("a.py", "1").with_text(str(tmp_path / "a.py"), "2")
    sent = msgspec.json.decode(msgspec.json.encode(program), type=Program)
    assert (len(sent.edits), sent.text_of("a.py")) == (1, "2")
