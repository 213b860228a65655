"""`gradblame run` on faulty programs."""

import os
import pty
import subprocess
import sys

import pytest

from support.command import (
    FAULTY,
    FIXED,
    SILENT,
    TIMEOUT,
    environment,
    gradblame,
    notebook,
    places,
    python,
    write,
)

IN_SCRIPT = [("overwritten", "a.py:5", "a.py:4")]


def test_the_report_follows_pytorchs_own_traceback(tmp_path):
    script = FAULTY.replace("hidden.sum()", "try: hidden.sum()").replace(
        "print(weight.grad)", "except RuntimeError as error: raise ValueError from error"
    )
    write(tmp_path, {"a.py": script})
    ran = gradblame(tmp_path, "run", "--json", "r.json", "--html", "r.html", "a.py")
    assert (ran.status, ran.out) == (1, "")
    traceback, report = ran.err.split("\noverwritten: ")
    assert traceback == python(tmp_path, "a.py").err
    assert "  a.py:5  hidden += 1\n          ^^^^^^^^^^^ " in report
    assert "\x1b" not in ran.err
    assert places(tmp_path / "r.json") == IN_SCRIPT
    assert "hidden += 1" in (tmp_path / "r.html").read_text("utf-8")


def test_findings_outrank_a_later_failure_and_a_change_of_folder(tmp_path):
    script = SILENT.replace("import torch", "import os; os.chdir('data'); import torch")
    write(tmp_path, {"a.py": script + "1 / 0", "data/x": ""})
    ran = gradblame(tmp_path, "run", "--json", "r.json", "a.py")
    assert ran.status == 1
    assert "ZeroDivisionError" in ran.err
    assert places(tmp_path / "r.json") == [("silent-overwrite", "a.py:5", "a.py:4")]


@pytest.mark.parametrize(("error", "status"), [("KeyError", 2), ("KeyboardInterrupt", 130)])
def test_a_run_that_ends_early_says_what_was_watched(tmp_path, error, status):
    write(tmp_path, {"a.py": f"{FIXED}raise {error}"})
    ran = gradblame(tmp_path, "run", "--json", "r.json", "a.py")
    report = (
        "No findings so far. Watched 1 backward call and 0 optimizer steps.\n\n"
        f"note: The program ended early, with {error}.\n"
    )
    assert (ran.status, ran.err.split(f"\n{error}\n\n")[-1]) == (status, report)
    shown = gradblame(tmp_path, "show", "r.json")
    assert (shown.status, shown.out) == (2, report)


def test_a_module_that_watches_itself_is_reported_once(tmp_path):
    main = "import gradblame\nwith gradblame.watch():\n    from tools import a"
    write(tmp_path, {"tools/__main__.py": main, "tools/a.py": FAULTY})
    ran = gradblame(tmp_path, "run", "--json", "r.json", "-m", "tools")
    assert (ran.status, ran.err.count("\noverwritten: ")) == (1, 1)
    assert places(tmp_path / "r.json") == [("overwritten", "tools/a.py:5", "tools/a.py:4")]


def test_a_notebook_is_blamed_by_cell_and_line(tmp_path):
    cells = notebook(
        "%matplotlib inline\n!touch ran\nimport torch",
        "",
        "%%time\nweight = torch.ones(3, requires_grad=True)\nhidden = weight.exp()",
        "%time hidden += 1",
        "from IPython.display import clear_output; clear_output(True); hidden.sum().backward()",
        minor=2,
    )
    write(tmp_path, {"a.ipynb": cells})
    ran = gradblame(tmp_path, "run", "--json", "r.json", "a.ipynb")
    assert ran.status == 1
    assert places(tmp_path / "r.json") == [("overwritten", "cell 3:1", "cell 2:3")]
    assert "  cell 3:1  %time hidden += 1\n" + " " * 18 + "^^^^^^^^^^^ " in ran.err
    assert not (tmp_path / "ran").exists()
    assert "\x1b" not in ran.out + ran.err


def test_files_give_the_same_finding_however_they_were_saved(tmp_path):
    text = (
        "# plain\nimport torch\ntry:\n    caché = torch.ones(3, requires_grad=True).exp()\n"
        "    é = 1; caché += é\n    caché.sum().backward()\nexcept RuntimeError:\n    pass\n"
    )
    forms = {
        "plain": text.encode(),
        "bom": text.encode("utf-8-sig"),
        "crlf": text.replace("\n", "\r\n").encode(),
        "cr": text.replace("\n", "\r").encode(),
        "tabs": text.replace("    ", "\t").encode(),
        "latin": text.replace("# plain", "# coding: latin-1").encode("latin-1"),
        "feed": text.replace("# plain", "\f# \u2028").encode(),
        "unended": text.rstrip().encode(),
    }
    main = f"{text}import {', '.join(forms)}".replace("\n", "\r\n").encode("utf-8-sig")
    files = {f"my code/{name}.py": data for name, data in {**forms, "my main": main}.items()}
    write(tmp_path, files)
    ran = gradblame(tmp_path, "run", "--json", "r.json", "my code/my main.py")
    expected = {("overwritten", f"{name}:5", f"{name}:4") for name in files}
    assert set(places(tmp_path / "r.json")) == expected
    for name in files:
        margin = " " * len(f"  {name}:5  é = 1; ")
        assert f"  {name}:5  é = 1; caché += é\n{margin}^^^^^^^^^^ " in ran.err


def test_a_fault_of_ours_lets_the_program_finish(tmp_path):
    script = "import gradblame.session as ours\nours.Session.diagnosis = None\n" + FIXED
    write(tmp_path, {"a.py": script})
    ran = gradblame(tmp_path, "run", "a.py")
    assert (ran.status, ran.out) == (2, "tensor([2.7183, 2.7183, 2.7183])\n")
    assert "a fault of its own" in ran.err
    assert "No findings" not in ran.err


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal(tmp_path, no_color, coloured):
    write(tmp_path, {"a.py": ""})
    screen, device = pty.openpty()
    command = [sys.executable, "-m", "gradblame", "run", "a.py"]
    variables = environment(TERM="xterm", NO_COLOR=no_color)
    subprocess.run(command, cwd=tmp_path, stderr=device, env=variables, timeout=TIMEOUT)
    shown = os.read(screen, 4096)
    os.close(screen)
    os.close(device)
    assert b"No findings." in shown
    assert (b"\x1b[" in shown) == coloured


@pytest.mark.parametrize("words", [["-m", "gradblame", "--help"], ["-c", "import gradblame"]])
def test_nothing_heavy_is_imported_before_it_is_needed(tmp_path, words):
    ran = python(tmp_path, "-X", "importtime", *words)
    imported = {line.split("|")[-1].strip() for line in ran.err.splitlines()}
    assert ran.status == 0
    assert "gradblame" in imported
    assert not imported & {"torch", "numpy", "IPython", "libcst", "anywidget", "nbformat"}
