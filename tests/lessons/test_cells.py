"""The install cell and the lessons' helpers, in a real IPython shell."""

import sys
from pathlib import Path

import nbformat
import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell

from gradblame.course import expect_error

INDEX = nbformat.read(Path(__file__).parents[2] / "notebooks" / "index.ipynb", as_version=4)
INSTALL = next(cell.source for cell in INDEX.cells if cell.cell_type == "code")
ANOMALY = """\
import torch
from gradblame.course import expect_error
with expect_error(), torch.autograd.set_detect_anomaly(True):
    score = torch.nn.Tanh()(torch.ones(2, requires_grad=True))
    score.add_(1).sum().backward()
"""


@pytest.fixture
def shell(monkeypatch, tmp_path):
    """Its `%pip` only notes what it was asked, in `shell.pip_calls`."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell = InteractiveShell.instance()
    shell.pip_calls = []
    shell.register_magic_function(lambda line: shell.pip_calls.append(line), magic_name="pip")
    yield shell
    shell.cleanup()
    InteractiveShell.clear_instance()


def test_install_cell_does_nothing_where_gradblame_is_present(shell, capsys):
    assert shell.run_cell(INSTALL).success
    assert shell.pip_calls == []
    assert capsys.readouterr().out == ""


def test_install_cell_never_guesses_a_source(shell, monkeypatch):
    monkeypatch.setitem(sys.modules, "gradblame", None)
    assert "Set SOURCE" in str(shell.run_cell(INSTALL).error_in_exec)
    assert shell.pip_calls == []


def test_install_cell_installs_the_source_that_was_set(shell, monkeypatch):
    monkeypatch.setitem(sys.modules, "gradblame", None)
    assert shell.run_cell(INSTALL.replace('SOURCE = ""', 'SOURCE = "my files/g.whl"')).success
    assert shell.pip_calls == ['install --quiet "my files/g.whl" matplotlib torchviz']


def test_anomaly_modes_traceback_keeps_the_cell_and_the_innermost_frame(shell, capsys):
    assert shell.run_cell(ANOMALY, store_history=True).success
    assert capsys.readouterr().out.splitlines()[1:4] == [
        "  cell 1, line 4: score = torch.nn.Tanh()(torch.ones(2, requires_grad=True))",
        "  activation.py: return torch.tanh(input)",
        "",
    ]


def test_expect_error_prints_the_error_and_leaves_it_for_the_magic(capsys):
    with expect_error():
        torch.ones(1).backward()
    assert capsys.readouterr().out.startswith("RuntimeError: element 0 of tensors")
    assert "does not require grad" in str(sys.last_value)


def test_expect_error_says_when_none_came(capsys):
    with expect_error():
        torch.ones(1, requires_grad=True).backward()
    assert capsys.readouterr().out == "No error.\n"


def test_expect_error_lets_a_typo_through():
    with pytest.raises(AttributeError), expect_error():
        torch.ones(1).backwards()
