"""Each way in says that gradblame failed, lets the program run on, and claims no clean result."""

import json

import pytest
import torch

import gradblame as ours
from support.command import FIXED, SILENT, gradblame, python, write
from support.planted import plant, planting, profile_with

HOOK = "record/operations.py:Operations.after_op"
SAID = "This is a fault of its own, and not of your program (ZeroDivisionError: planted"
GRADIENT = "tensor([2.7183, 2.7183, 2.7183])\n"
PLANTED = FIXED.replace("\n\n", "\n" + planting(HOOK), 1)


@pytest.fixture(autouse=True)
def programs_can_plant(monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath / "tests"), prepend=":")
    yield
    profile_with(None)


def test_run_exits_with_2_and_its_reports_say_why(tmp_path):
    write(tmp_path, {"a.py": PLANTED})
    ran = gradblame(tmp_path, "run", "--json", "r.json", "--html", "r.html", "a.py")
    assert (ran.status, ran.out) == (2, GRADIENT)
    assert SAID in ran.err
    assert "No findings" not in ran.err
    assert SAID in json.loads((tmp_path / "r.json").read_text())["own_fault"]
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "gradblame failed" in page
    assert "No findings" not in page


def test_a_finding_from_before_the_fault_stands(tmp_path):
    write(tmp_path, {"a.py": SILENT + planting(HOOK) + "weight * 2"})
    ran = gradblame(tmp_path, "run", "a.py")
    assert ran.status == 1
    assert "silent-overwrite: " in ran.err
    assert SAID in ran.err


def test_a_torch_that_lacks_a_private_function_is_not_a_clean_run(tmp_path):
    write(tmp_path, {"a.py": FIXED})
    start = "import sys, torch, gradblame.cli\ndel torch._C._current_autograd_node\n"
    ran = python(tmp_path, "-c", start + "sys.exit(gradblame.cli.main(['run', 'a.py']))")
    assert (ran.status, ran.out) == (2, GRADIENT)
    assert "_current_autograd_node" in ran.err
    assert "No findings" not in ran.err


def test_a_fault_in_a_rank_reaches_the_launcher(tmp_path):
    launcher = (
        "import torch\ndef train(rank):\n    import a\n"
        "if __name__ == '__main__':\n    torch.multiprocessing.spawn(train)\n"
    )
    write(tmp_path, {"a.py": PLANTED, "launch.py": launcher})
    ran = gradblame(tmp_path, "run", "launch.py")
    assert (ran.status, ran.out) == (2, GRADIENT)
    assert "gradblame failed in rank 0" in ran.err
    assert "No findings" not in ran.err


@pytest.mark.parametrize("workers", ["0", "1"])
def test_under_pytest_the_test_passes_and_the_run_fails(tmp_path, workers):
    write(tmp_path, {"a.py": PLANTED, "test_a.py": "def test_trains():\n    import a\n"})
    ran = python(tmp_path, "-m", "pytest", "--gradblame", "-n", workers)
    assert ran.status == pytest.ExitCode.INTERNAL_ERROR
    assert "1 passed" in ran.out
    assert "gradblame failed in 1 test" in ran.out


def test_a_watch_says_it_once_and_the_next_watch_works(capsys):
    weight = torch.ones(3, requires_grad=True)
    with ours.watch() as failed:
        plant(HOOK)
        (weight * 2).sum().backward()
    with ours.watch() as later:
        (weight * 2).sum().backward()
    assert weight.grad.tolist() == [4, 4, 4]
    assert capsys.readouterr().err.count(SAID) == 1
    assert "No findings" not in str(failed.report)
    assert (SAID in failed.report.own_fault, later.report.own_fault) == (True, "")
    assert str(later.report).startswith("No findings.")


@pytest.mark.parametrize(
    "rule", ["freed_graph/rule.py:FreedGraphRule", "overwritten/rule.py:OverwrittenRule"]
)
def test_explain_returns_a_report_that_says_it(rule):
    result = torch.ones(3, requires_grad=True).exp()
    plant(f"{rule}.on_graph")
    assert str(ours.explain(result)).startswith("gradblame failed, so it cannot say")


@pytest.mark.parametrize("cells", [["%%gradblame\n" + PLANTED], ["%gradblame on", PLANTED]])
def test_a_cell_runs_on_and_shows_it(run, pytestconfig, cells):
    run(f"import sys; sys.path.append({str(pytestconfig.rootpath / 'tests')!r})")
    *_, shown = map(run, cells)
    assert shown.error == ""
    assert GRADIENT in shown.text
    assert "gradblame failed, so it cannot say" in shown.text
    assert "No findings" not in shown.text
