"""`gradblame lab` hands out the course, and opens it."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import nbformat
import pytest

import gradblame
from gradblame.cli import main
from gradblame.course.catalog import course_sheets

COURSE = Path(__file__).parents[2] / "notebooks"


def notebooks_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*.ipynb")}


def hand_out(folder, *options):
    return main(["lab", str(folder), "--no-open", *options])


def test_the_course_comes_without_solutions(tmp_path):
    folder = tmp_path / "week 1" / "course"
    assert hand_out(folder) == 0
    copied = notebooks_in(folder)
    assert {"index.ipynb", "03-ddpg-critic-step.ipynb", "exercises/1-overwritten.ipynb"} <= copied
    assert not (folder / "solutions").exists()


def test_a_flag_keeps_the_outputs(tmp_path):
    assert hand_out(tmp_path, "--outputs") == 0
    copied = notebooks_in(tmp_path)
    assert copied >= {"index.ipynb", "reading-the-message.ipynb"}
    assert all((tmp_path / name).read_bytes() == (COURSE / name).read_bytes() for name in copied)


def test_a_flag_adds_the_solutions(tmp_path, capsys):
    hand_out(tmp_path)
    hand_out(tmp_path, "--solutions")
    assert f"Copied {len(course_sheets())} of" in capsys.readouterr().out
    assert notebooks_in(tmp_path / "solutions") == notebooks_in(tmp_path / "exercises")

    hand_out(tmp_path)
    assert "solutions is still there" in capsys.readouterr().out


@pytest.mark.parametrize("options", [[], ["--blank"]])
def test_the_course_has_every_cell_and_no_output(tmp_path, options):
    assert hand_out(tmp_path, *options) == 0
    cleared = 0
    for name in notebooks_in(tmp_path):
        blank, expected = (nbformat.read(root / name, 4) for root in (tmp_path, COURSE))
        for cell in expected.cells:
            if cell.cell_type == "code":
                cleared += len(cell.outputs)
                cell.outputs, cell.execution_count = [], None
        assert blank == expected
    assert cleared > 50


def test_one_sheet_is_handed_out_alone(tmp_path, capsys):
    assert hand_out(tmp_path, "--only", "3-backward-twice") == 0
    assert notebooks_in(tmp_path) == {"exercises/3-backward-twice.ipynb"}
    assert "index.ipynb" not in (tmp_path / "exercises/3-backward-twice.ipynb").read_text("utf-8")
    assert hand_out(tmp_path, "--only", "3-backward") == 2
    assert "Did you mean 3-backward-twice?" in capsys.readouterr().err


def test_work_is_kept_and_a_deleted_notebook_comes_back(tmp_path, capsys):
    hand_out(tmp_path)
    work = tmp_path / "exercises" / "1-overwritten.ipynb"
    work.write_text("an evening's work")
    index = (tmp_path / "index.ipynb").read_bytes()
    (tmp_path / "index.ipynb").unlink()

    assert hand_out(tmp_path) == 0

    assert work.read_text() == "an evening's work"
    assert (tmp_path / "index.ipynb").read_bytes() == index
    assert "Copied 1 of" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("below", "message"), [("", "is a file. Name a folder"), ("course", "Cannot make")]
)
def test_a_file_in_the_way_is_refused(tmp_path, capsys, below, message):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    assert hand_out(notes / below) == 2
    assert message in capsys.readouterr().err
    assert notes.read_text() == "mine"


def test_source_reaches_every_install_cell(tmp_path):
    source = 'C:\\wheels\\"für alle"\\gradblame.whl'
    hand_out(tmp_path, "--source", source)
    filled = set()
    for name in notebooks_in(tmp_path):
        for cell in nbformat.read(tmp_path / name, 4).cells:
            for line in cell.source.splitlines():
                if line.startswith("SOURCE = "):
                    variables = {}
                    exec(line, variables)
                    assert variables["SOURCE"] == source
                    filled.add(name)
    assert filled >= notebooks_in(tmp_path) - {"index.ipynb", "glossary.ipynb"}


def test_without_jupyterlab_it_copies_and_says_what_to_install(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "jupyterlab.labapp", None)
    assert main(["lab", str(tmp_path)]) == 0
    assert (tmp_path / "index.ipynb").is_file()
    assert 'pip install "gradblame[lab]"' in capsys.readouterr().out


def test_an_installed_package_hands_out_the_notebooks_inside_it(tmp_path):
    package = tmp_path / "site" / "gradblame"
    shutil.copytree(Path(gradblame.__file__).parent, package)
    command = [sys.executable, "-m", "gradblame", "lab", "--no-open"]
    where = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(package.parent)}}

    broken = subprocess.run(command, capture_output=True, text=True, **where)
    assert (broken.returncode, "The course is missing" in broken.stderr) == (2, True)

    (package / "notebooks").mkdir()
    (package / "notebooks" / "index.ipynb").write_text('{"cells": [], "from": "the wheel"}')
    subprocess.run(command, check=True, **where)
    assert "the wheel" in (tmp_path / "my-course" / "index.ipynb").read_text()


def test_jupyterlab_opens_on_the_index(tmp_path):
    folders = ("CONFIG", "DATA", "RUNTIME")
    env = os.environ | {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in folders}
    options = ["--no-browser", "--ip=127.0.0.1", "--port=0"]
    command = [sys.executable, "-m", "gradblame", "lab", str(tmp_path / "course")]
    server = subprocess.Popen([*command, *(f"--jupyter={each}" for each in options)], env=env)
    try:
        about = served_by(server, tmp_path / "RUNTIME")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.addheaders = [("Authorization", f"token {about['token']}")]
        with opener.open(about["url"], timeout=120) as page:
            assert page.url.endswith("/lab/tree/index.ipynb")
        with opener.open(about["url"] + "api/contents/index.ipynb", timeout=120) as index:
            assert json.load(index)["type"] == "notebook"
    finally:
        server.terminate()
        server.wait()


def served_by(server, runtime):
    while server.poll() is None:
        for path in runtime.glob("jpserver-*-open.html"):  # written after the JSON is whole
            about = json.loads(Path(str(path).replace("-open.html", ".json")).read_text())
            # It writes those files a moment before it listens.
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", about["port"])):
                return about
        time.sleep(0.1)
    pytest.fail("JupyterLab did not start")
