"""`gradblame fix` and `gradblame judge`, from the files that they read to those that they write."""

import json
import signal

import pytest

from support.command import (
    FAULTY,
    FIXED,
    SILENT,
    TIMEOUT,
    execute,
    gradblame,
    notebook,
    places,
    python,
    started,
    write,
)

RIGHT = "tensor([2.7183, 2.7183, 2.7183])\n"

# The only fix, to detach the state, is legitimate but computes something else.
RECURRENT = """\
import torch

cell = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
state = torch.ones(2)
for _ in range(4):
    state = cell(state).tanh()
    optimizer.zero_grad()
    state.sum().backward()
    optimizer.step()
"""


def stored(folder):
    return json.loads((folder / "r.json").read_text("utf-8"))


def test_the_patch_goes_to_git_and_keeps_the_files_form(tmp_path):
    text = "# coding: latin-1\n" + FAULTY.replace("hidden += 1", "if True:\n\té = 1; hidden += é")
    before = text.rstrip().replace("\n", "\r\n").encode("latin-1")
    write(tmp_path, {"my code/a b.py": before})
    ran = gradblame(tmp_path, "fix", "--json", "r.json", "my code/a b.py")
    assert ran.status == 0
    assert "\nverified: " in ran.err
    assert "in all\n" in ran.err
    assert places(tmp_path / "r.json") == [("overwritten", "my code/a b.py:7", "my code/a b.py:5")]
    assert stored(tmp_path)["verdict"] == "verified"
    assert (tmp_path / "my code/a b.py").read_bytes() == before
    assert execute(tmp_path, "git", "apply", stdin=ran.raw).status == 0
    after = (tmp_path / "my code/a b.py").read_bytes()
    assert after == before.replace(b"hidden += ", b"hidden = hidden + ")
    shown = gradblame(tmp_path, "show", "r.json")
    assert (shown.status, "\nverified: " in shown.out) == (0, True)


def test_write_edits_the_module_that_holds_the_fault(tmp_path):
    write(tmp_path, {"a.py": "from nets import b", "nets/b.py": FAULTY.encode("utf-8-sig")})
    ran = gradblame(tmp_path, "fix", "--write", "a.py")
    assert (ran.status, ran.err.endswith("Edited nets/b.py.\n")) == (0, True)
    assert (tmp_path / "nets/b.py").read_bytes() == FIXED.encode("utf-8-sig")
    assert python(tmp_path, "a.py").out == RIGHT


def test_output_writes_a_copy_of_a_notebook(tmp_path):
    before = notebook("!pip install torch", "", f"%%time\n{FAULTY}%matplotlib inline")
    write(tmp_path, {"a.ipynb": before})
    assert gradblame(tmp_path, "fix", "--output", "b.ipynb", "a.ipynb").status == 0
    assert (tmp_path / "a.ipynb").read_text() == before
    assert (tmp_path / "b.ipynb").read_text() == before.replace("+= 1", "= hidden + 1")


def test_write_takes_a_changed_edit_only_when_it_is_picked(tmp_path):
    write(tmp_path, {"a.py": RECURRENT})
    ran = gradblame(tmp_path, "fix", "--write", "a.py")
    assert (ran.status, (tmp_path / "a.py").read_text()) == (1, RECURRENT)
    assert "\nchanged: " in ran.err
    assert "Tried, and not recommended" in ran.err
    assert ran.err.endswith("add --pick 1.\n")
    assert gradblame(tmp_path, "fix", "--write", "--pick", "1", "a.py").status == 0
    assert "state.detach()" in (tmp_path / "a.py").read_text()


def test_no_trials_lists_the_edits_unchecked(tmp_path):
    write(tmp_path, {"a.py": FAULTY})
    ran = gradblame(tmp_path, "fix", "--no-trials", "--write", "--json", "r.json", "a.py")
    assert (ran.status, ran.out, (tmp_path / "a.py").read_text()) == (1, "", FAULTY)
    assert "+hidden = hidden + 1" in ran.err
    assert {one["judgement"]["verdict"] for one in stored(tmp_path)["candidates"]} == {"unchecked"}
    ran = gradblame(tmp_path, "fix", "--no-trials", "--pick", "99", "a.py")
    assert (ran.status, "There is no edit 99" in ran.err) == (2, True)


IDLE = """\
import torch
used, unused = (torch.ones(1, requires_grad=True) for _ in range(2))
optimizer = torch.optim.SGD([used, unused])
for _ in range(4):
    optimizer.zero_grad(); used.sum().backward(); optimizer.step()
"""


@pytest.mark.parametrize(
    ("script", "status", "message"),
    [
        (FIXED, 0, "nothing to fix"),
        (IDLE, 0, "no edit for this warning"),
        ("1 / 0", 2, "ZeroDivision"),
    ],
)
def test_without_a_finding_nothing_is_written(tmp_path, script, status, message):
    write(tmp_path, {"a.py": script})
    ran = gradblame(tmp_path, "fix", "--output", "b.py", "a.py")
    assert (ran.status, ran.out) == (status, "")
    assert message in ran.err
    assert not (tmp_path / "b.py").exists()


def searching(folder):
    """Starts `fix --write`, and returns once it has tried an edit."""
    write(folder, {"a.py": "import time; time.sleep(0.5)\n" + FAULTY})
    process = started(folder, "fix", "--json", "r.json", "--write", "a.py")
    assert any(line.startswith(b"Tried 1 ") for line in process.stderr)
    return process


def test_ctrl_c_saves_the_search_so_far_and_edits_nothing(tmp_path):
    with searching(tmp_path) as process:
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=TIMEOUT)
    assert process.returncode == 130
    assert stored(tmp_path)["candidates"]
    assert (tmp_path / "a.py").read_text().endswith(FAULTY)


def test_what_was_typed_during_the_search_is_not_lost(tmp_path):
    with searching(tmp_path) as process:
        with (tmp_path / "a.py").open("a") as file:
            file.write("# typed meanwhile\n")
        _, err = process.communicate(timeout=TIMEOUT)
    assert (process.returncode, b"a.py changed during the search" in err) == (2, True)
    assert (tmp_path / "a.py").read_text().endswith(FAULTY + "# typed meanwhile\n")


def test_judge_hands_the_arguments_to_both_programs(tmp_path):
    start = "import sys; assert sys.argv[1:] == ['--fast']\n"
    write(tmp_path, {"a.py": start + FAULTY, "b.py": start + SILENT})
    ran = gradblame(tmp_path, "judge", "--json", "r.json", "a.py", "b.py", "--fast")
    assert (ran.status, stored(tmp_path)["verdict"]) == (1, "masked")
    assert ran.out.startswith("masked: ")
    shown = gradblame(tmp_path, "show", "r.json")
    assert (shown.status, shown.out.endswith(ran.out)) == (1, True)


def test_a_command_needs_consent_and_still_changes_no_file(tmp_path):
    start = "import os; os.system('echo ran > log')\n"
    write(tmp_path, {"a.py": start + FAULTY, "b.py": start + FIXED})
    refused = gradblame(tmp_path, "judge", "a.py", "b.py")
    assert (refused.status, refused.out.partition(":")[0]) == (1, "unchecked")
    assert "--allow-commands" in refused.out
    allowed = gradblame(tmp_path, "judge", "--allow-commands", "a.py", "b.py")
    assert (allowed.status, allowed.out.partition(":")[0]) == (0, "verified")
    assert not (tmp_path / "log").exists()


def test_the_other_edits_get_one_line_each_unless_all_is_given(tmp_path):
    write(tmp_path, {"a.py": FAULTY})
    brief, full = (gradblame(tmp_path, "fix", *more, "a.py") for more in ([], ["--all"]))
    assert brief.out == full.out
    assert [line[0] for line in brief.out.splitlines()[2:] if line[0] in "+-"] == ["-", "+"]
    assert ("@@" in brief.err, "@@" in full.err) == (False, True)
    assert "\nverified: " in brief.err.split("\n\n")[-1]


def test_write_goes_on_when_nobody_reads_the_patch(tmp_path):
    write(tmp_path, {"a.py": FAULTY})
    with started(tmp_path, "fix", "--write", "a.py") as process:
        process.stdout.close()
        process.stderr.read()
    assert (process.returncode, (tmp_path / "a.py").read_text()) == (0, FIXED)
