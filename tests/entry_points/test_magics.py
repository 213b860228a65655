"""The magics in a real kernel."""

import sys

import pytest

from support.kernel import running_kernel

WIDGET = "application/vnd.jupyter.widget-view+json"
SETUP = "import torch\nweight = torch.ones(3, requires_grad=True)"
FAULT = "hidden = weight.exp()\nhidden += 1\nhidden.sum().backward()"
JUDGE = "report.judge({'hidden += 1': 'hidden = hidden + 1'})"


def test_a_watched_cell_shows_the_fault_and_lets_run_all_go_on(run):
    run(SETUP)
    shown = run(f"%%gradblame --report report\n\n{FAULT}")
    assert not shown.error
    (display,) = shown.displays
    assert {WIDGET, "text/html", "text/plain"} <= display.keys()
    assert "data:image/svg+xml;base64," in display["text/html"]
    assert shown.text.startswith("overwritten: hidden")
    assert "cell 3:4  hidden += 1" in shown.text
    assert run("hidden._version, report.findings[0].blame.line").text == "(1, 4)\n"
    assert run("%gradblame").text == shown.text


@pytest.mark.parametrize("flag", ["", "--values"])
def test_only_the_flag_puts_values_in_a_report_and_in_its_trials(run, flag):
    run(SETUP)
    run(f"%%gradblame --report report {flag}\n{FAULT}")
    shown = run("""
from gradblame.trial import Judge
program, file = report._cell.program, report._cell.file
edited = program.with_text(file, program.text_of(file).replace("+= 1", "= hidden + 1"))
{one.graphs[0].has_values for one in (report._diagnosis, Judge(program).judge(edited).diagnosis)}
""")
    assert shown.text == f"{{{bool(flag)}}}\n"


def test_the_cell_is_otherwise_an_ordinary_one(run):
    assert run("%%gradblame\n%time x = 2\n!echo shell\nx * 21").text.endswith("\n42\n")
    assert "42" not in run("%%gradblame\nx * 21;  # quiet").text
    failed = run("%%gradblame\nx = 1\n{}['key']")
    assert (failed.error, failed.displays) == ("KeyError", [])
    assert "----> 3 {}['key']" in failed.text
    assert "commands.py" not in failed.text
    assert run("%%gradblame\nx = = 1").error == "SyntaxError"


def test_an_edit_is_judged_on_the_cells_that_ran(run):
    run(SETUP)
    run("1 / 0")
    run("!touch never\nscale = 2")
    run("raise SystemError('an inspector of variables')", history=False)
    run(f"%%gradblame --report report\n{FAULT}")
    verdict = run(JUDGE)
    assert verdict.text.startswith("verified: ")
    assert "Skipped: `!touch never` in cell 4." in verdict.text
    assert run("print(weight.grad)").text == "None\n"
    assert run("report.judge('weight.exp(').verdict").text == "'failing'\n"
    same_fault = run("report.judge({'backward()': 'backward(retain_graph=True)'})").text
    assert (same_fault.startswith("failing: "), "^^^" in same_fault) == (True, False)
    assert "is in cell 5 3 times" in run("report.judge({'hidden': 'h'})").text


def test_setup_cells_are_replayed_as_they_now_stand(run):
    run("%%gradblame setup\nimport torch\nsize = 2", "a")
    run("%%gradblame setup\nweight = torch.ones(size, requires_grad=True)", "b")
    run("%%gradblame setup\nimport math", "deleted")
    run("%%gradblame setup\n1 / 0", "fails")
    run("unmarked = True")
    run("%%gradblame setup\nimport torch\nsize = 3", "a", deleted=["deleted"])
    run("%reload_ext gradblame")
    run(f"%%gradblame --report report\n{FAULT}")
    verdict = run(JUDGE)
    assert verdict.text.startswith("verified: ")
    assert "Replayed: cell 7, cell 3, cell 9." in verdict.text


@pytest.mark.parametrize(
    ("unmarked", "last"),
    [
        ("scale = 2", FAULT.replace("weight", "(weight * scale)")),
        (
            "hidden = weight.exp()\nhidden += 1\nweight.loss = hidden.sum()",
            "weight.loss.backward()",
        ),
    ],
    ids=["a variable", "the guilty line"],
)
def test_setup_cells_that_do_not_suffice_give_way_to_the_history(run, unmarked, last):
    run(f"%%gradblame setup\n{SETUP}")
    run("%gradblame on")
    run(unmarked)
    run(f"%%gradblame --report report\n{last}")
    verdict = run(JUDGE)
    assert verdict.text.startswith("verified: "), verdict.text
    assert "Replayed: cell 1, cell 2, cell 3, cell 4, cell 5." in verdict.text


def test_an_offered_edit_that_no_longer_fits_is_left_out(run):
    run(SETUP + "\nedits = {'Fits': {'+= 1': '= hidden + 1'}, 'Stale': {'gone': ''}}")
    shown = run(f"%%gradblame --edits edits\n{FAULT}")
    assert 'is not in cell 3, or is there more than once: "Stale".' in " ".join(shown.text.split())
    assert "Fits" not in shown.text


def test_edits_are_offered_for_a_healthy_cell_unless_it_has_been_fixed(run):
    def is_withheld(edits, cell):
        run(f"edits = {edits!r}")
        return "No fault is found in this" in run(f"%%gradblame --edits edits\n{cell}").text

    run(SETUP)
    fixed, harmless = FAULT.replace("+= 1", "= hidden + 1"), {"backward()": "backward(None)"}
    assert not is_withheld({"Break it": harmless}, fixed)
    assert not is_withheld({"Wrong": harmless}, FAULT)
    assert is_withheld({"Wrong": harmless}, fixed)
    assert is_withheld({"Other": harmless, "Used": {"+= 1": "= hidden + 1"}}, fixed)
    assert is_withheld({"Other": harmless, "Used": {"= hidden": "= hidden + 1"}}, fixed)


def test_on_blames_across_a_messy_notebook(run):
    run(SETUP)
    run("%gradblame on")
    run("def shift(x):\n    return x + 1", "helper")
    assert run("hidden.sum().backward()", "last").error == "NameError"
    run("hidden = weight.exp()", "forward")
    run("# edited\nhidden = weight.tanh()", "forward")
    run("def shift(x):\n    # edited\n    x += 1", "helper")
    assert run("shift(hidden)", "write").text == ""
    shown = run("hidden.sum().backward()", "last", deleted=["write", "helper"])
    assert shown.error == "RuntimeError"
    assert WIDGET in shown.displays[0]
    for line in ("7:2   hidden = weight.tanh()", "8:3   x += 1", "10:1  hidden.sum().backward()"):
        assert f"  cell {line}\n" in shown.text
    assert run("1").text == "1\n"
    assert len(run(f"%%gradblame\n{FAULT}").displays) == 1
    run("%gradblame off")
    assert run(FAULT).displays == []
    assert run("torch._C._len_torch_function_stack()").text == "0\n"


@pytest.mark.parametrize("first_line", ["", "%%time", "%%capture"])
def test_lines_count_as_in_the_editor(run, first_line):
    run(SETUP)
    run("%gradblame on")
    shown = run(f"{first_line}\n\n{FAULT}")
    assert "  cell 4:4  hidden += 1\n" in shown.text
    assert run(f"{first_line}\nx = 6\nx * 7").text.endswith("42\n") == ("cap" not in first_line)
    run(f"%%gradblame --report report\n{FAULT}")
    assert run(JUDGE).text.startswith("verified: ")


def test_what_a_watch_found_is_shown_as_the_widget(run):
    run(f"{SETUP}\nimport gradblame")
    run("with gradblame.watch():\n    " + FAULT.replace("\n", "\n    "))
    shown = run("%gradblame")
    assert "  cell 3:3  hidden += 1\n" in shown.text
    assert "fresh run" not in shown.text


def test_loaded_after_the_error_it_finds_the_line_by_itself(tmp_path):
    with running_kernel(sys.executable, tmp_path) as kernel:
        kernel.run(SETUP)
        kernel.run("1 / 0")
        assert kernel.run(FAULT).error == "RuntimeError"
        shown = kernel.run("%load_ext gradblame\n%gradblame")
        rerun = kernel.run("%gradblame --rerun")
        version = kernel.run("hidden._version").text
    assert shown.statuses[0].startswith("overwritten: hidden")
    assert "unknown" in shown.statuses[0]
    assert shown.statuses[0].endswith("Interrupt the kernel to stop.")
    assert (shown.status, len(shown.displays)) == ("", 1)
    assert WIDGET in shown.displays[0]
    assert "cell 3:2  hidden += 1\n            ^^^" in shown.text
    assert "a fresh run of cell 3 and the cells before it," in shown.text
    assert (rerun.text, version) == (shown.text, "1\n")


def test_no_error_or_another_error_is_said_so(run):
    assert "no training to examine" in run("%gradblame").text
    assert "nothing to rerun" in run("%gradblame --rerun").text
    run("1 / 0")
    assert "no explanation for this error" in run("%gradblame").text


def test_a_mistyped_magic_does_not_lose_the_error(run):
    run(f"{SETUP}\n{FAULT}")
    assert run("%gradblame --rerum").error == "UsageError"
    assert run("%gradblame").text.startswith("overwritten: hidden")


def test_a_tensors_graph(run):
    run(SETUP + "\nlosses = {'a': weight.exp().sum()}")
    shown = run("%gradblame losses['a']")
    assert shown.text.startswith("No findings.")
    assert WIDGET in shown.displays[0]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%gradblame missing", "Cannot evaluate `missing`"),
        ("%gradblame [0.5][-1]", "`[0.5][-1]` is of type float"),
        ("%%gradblame stup\nprint('ran')", "`%%gradblame setup`"),
        ("%%gradblame --edits missing\nprint('ran')", "`missing` is not one"),
        ("%%gradblame --report a.b\nprint('ran')", "name of a variable"),
    ],
)
def test_bad_usage(run, cell, message):
    shown = run(cell)
    assert shown.error == "UsageError"
    assert message in shown.text
    assert len(shown.text.splitlines()) == 1


@pytest.mark.parametrize("first_line", ["", "%%gradblame"])
def test_an_error_that_belongs_to_no_kind_is_explained(run, first_line):
    run(SETUP)
    failed = run(f"{first_line}\nweight.exp().backward()")
    shown = run("%gradblame")
    assert (failed.error, shown.displays) == ("RuntimeError", [])
    assert "gradblame: About the error at cell 3:2: " in shown.text
    assert ("gradblame: About the error" in failed.text) == bool(first_line)
