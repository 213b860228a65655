"""A verdict claims only what was run: late lines, dead lines, short programs, child processes."""

import re
from contextlib import nullcontext

import pytest
from msgspec.structs import replace

from gradblame.cancelling import CancelToken
from gradblame.source import load_program
from gradblame.trial import Judge, Limits
from gradblame.trial import judge as judge_module
from support.command import write
from support.trials import (
    FIX,
    IMPORTS,
    PATIENT,
    TRAINING,
    check,
    edited,
    judged,
    program,
    short_comparisons,
)

ENDLESS = edited(TRAINING, {"range(12)": "range(10**9)"})
STEP = "    optimizer.step()\n"
EPOCHS = """\
model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.2), nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
for parameter in model.parameters():
    nn.init.uniform_(parameter)
for epoch in range(10**9):
    model.train()
    for x in torch.randn(120, 8, 3):
        hidden = model(x).tanh()
        hidden += 1
        optimizer.zero_grad(); hidden.square().mean().backward(); optimizer.step()
    schedule.step()
    model.eval()
"""


@pytest.fixture(autouse=True)
def shortened(request):
    """So only the wait for the edited lines takes a comparison to them."""
    with nullcontext() if "short_program" in request.node.name else short_comparisons:
        yield


def test_a_line_that_first_matters_in_the_second_epoch_is_waited_for():
    check(
        EPOCHS,
        (FIX | {"schedule.step()": "pass"}, "changed.*`lr` for `model` .* at step 121"),
        (FIX | {"model.train()": "pass"}, "changed.*at step 121"),
        (FIX | {"schedule.step()": "schedule.stpe()"}, "failing.*stpe"),
        (FIX | {"model.eval()": "model.train(False)"}, "unchecked.*could act later"),
    )


def test_a_scheduler_whose_rate_drops_much_later_may_not_lose_its_steps():
    late = edited(EPOCHS, {"optimizer, 1,": "optimizer, 30,"})
    check(late, (FIX | {"schedule.step()": "pass"}, "changed.*scheduler"))


@pytest.mark.parametrize("joined", [False, True])
def test_the_reference_catches_up_with_a_late_line_that_only_the_edit_has(joined):
    halves = "(loss / 2).backward(retain_graph=True); (loss / 2).backward()"
    text = edited(ENDLESS, {"loss.backward()": halves})
    fix = FIX | ({halves: "loss.backward()"} if joined else {})
    check(
        text,
        (fix | {STEP: STEP + "    if step == 130: head.bias.data += 1\n"}, "changed.*step 132"),
        (fix | {STEP: STEP + "    if step == 130: print(loss)\n"}, "unchecked.*act later"),
    )


def test_a_line_that_the_program_never_runs_is_named():
    dead = "if step > 99:\n    print('long')\n"
    judge = Judge(program(TRAINING + dead), PATIENT)
    changed = judge.judge(program(edited(TRAINING + dead, FIX | {"print": "pirnt"})))
    assert (changed.verdict, changed.needs) == ("unchecked", "")
    assert [str(site) for site in changed.not_run] == ["cell 2:12"]
    assert changed.reason == (
        "The edit at cell 2:12 is not checked: the program ended without running it. In what did "
        "run, the gradients and updates of `body` and `head` match the reference."
    )
    deleted = judge.judge(program(edited(TRAINING, FIX)))
    assert deleted.reason.startswith("The code that the edit removes from cell 2:12 is not")
    layout = {"print('long')": 'print(  # says so\n        "long"\n    )'}
    assert judge.judge(program(edited(TRAINING + dead, FIX | layout))).verdict == "verified"
    ran = judge.lines_run()
    assert [ran.has("cell 2", line) for line in (10, 11, 12)] == [True, True, False]


def test_a_line_after_a_long_python_loop_is_not_overlooked():
    text = "for _ in range(150_000):\n    total = 1\nrate = 0.1\n" + TRAINING.replace("0.1", "rate")
    check(text, (FIX, "verified"), (FIX | {"rate = 0.1": "rate = 1 / 10"}, "verified"))


def test_lines_are_logged_while_a_write_through_numpy_is_looked_for():
    text = """\
w = torch.ones(3, requires_grad=True)
data = torch.ones(3).numpy()
loss = (w * torch.from_numpy(data)).sum()
scale = 2
data[:] = 5
(scale * loss).backward()
"""
    judge = Judge(program(text), PATIENT)
    unfixed = judge.judge(program(edited(text, {"= 2": "= 1 + 1"})))
    assert unfixed.diagnosis.findings[0].blame.line == 5
    assert all(judge.lines_run().has("cell 2", line) for line in range(1, 7))
    fixed = edited(text, {"= 2": "= 1 + 1", "data[:] = 5": "data = data * 5"})
    assert judge.judge(program(fixed)).verdict == "verified"


def test_an_exercise_may_have_lines_that_never_run():
    answer = edited(TRAINING, FIX) + "def unused():\n    return 1\n"
    starter, answer = (replace(program(text), is_exercise=True) for text in (TRAINING, answer))
    assert Judge(starter, PATIENT).judge(answer).verdict == "verified"


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("if step < 0: haed.train()", "The edit at cell 2:4 has not run by then"),
        ("if step == 0: head.train()", "The edit at cell 2:4, which is in a loop, has not run ag"),
    ],
)
def test_the_wait_for_a_line_ends(line, reason):
    judgement = judged(ENDLESS, FIX | {"    x = ": f"    {line}\n    x = "})
    assert (judgement.verdict, judgement.needs) == ("unchecked", "whole")
    assert reason in judgement.reason


def test_the_progress_names_the_line_that_a_run_waits_for():
    before = edited(ENDLESS, {"    x = ": "    if step < 0:\n        head.eval()\n    x = "})
    cancel, said = CancelToken(), []

    def on_progress(progress):
        if progress.waiting_for:
            said.append(str(progress))
            cancel.set()

    after = program(edited(before, FIX | {"eval": "train"}))
    Judge(program(before), Limits(time=120)).judge(after, cancel, on_progress)
    assert re.fullmatch("Running the reference: .*, waiting for cell 2:5 to run", said[0])


def test_a_fault_in_a_rare_branch_needs_three_runs_and_no_wait(runs):
    rare = edited(ENDLESS, {"hidden += 1": "if step == 40:\n        hidden += 1"})
    judge = Judge(program(rare), PATIENT)
    assert judge.lines_run().has("cell 2", 7)
    assert judge.judge(program(edited(rare, FIX))).verdict == "verified"
    assert runs == ["control", "reference", "edit"]
    cloned = {"hidden += 1": "hidden = hidden.clone()\n        hidden += 1"}
    assert judge.judge(program(edited(rare, cloned))).verdict == "verified"
    assert judge.judge(program(edited(rare, {"+= 1": "+= 2"}))).verdict == "failing"
    assert runs[3:] == ["edit", "edit"]


def test_a_short_program_runs_to_its_end():
    text = "late = 150\n" + edited(
        TRAINING, {"(12)": "(160)", "x[:, :1]": "x[:, :1] + (step > late)"}
    )
    check(text, (FIX | {"late = 150": "late = 155"}, "changed.*at step 152"))


def test_a_short_program_that_then_waits_for_ever_is_unchecked(monkeypatch):
    monkeypatch.setattr(judge_module, "_REFERENCES_PAUSE", 3.0)
    monkeypatch.setattr("gradblame.trial.judging.hearing._EDITS_PAUSE", 3.0)
    for module in ("run", "trial"):
        monkeypatch.setattr(f"gradblame.trial.process.{module}.PATIENCE", 1)
    judgement = judged(TRAINING + "import time; time.sleep(10**6)", FIX, Limits())
    assert (judgement.verdict, judgement.needs) == ("unchecked", "time")
    assert judgement.reason.endswith("It was at cell 2:11.")


def test_edits_of_several_files(tmp_path, monkeypatch):
    data = "import torch\nclass Rows:\n    def __len__(self):\n        return 16\n"
    data += "    def __getitem__(self, index):\n        return torch.full((3,), index / 9)\n"
    loader = "step, x in enumerate(torch.utils.data.DataLoader(Rows(), 4, num_workers=1))"
    loop = edited(TRAINING, {"step in range(12)": loader, "    x = torch.randn(8, 3)\n": ""})
    files = {"main.py": "import learner", "data.py": data, "other.py": "x = 1\n"}
    write(tmp_path, files | {"learner.py": f"{IMPORTS}; from data import Rows\n{loop}"})
    monkeypatch.chdir(tmp_path)
    before = load_program("main.py")
    judge = Judge(before, PATIENT)
    after = before.with_text("learner.py", edited(before.text_of("learner.py"), FIX))
    after = after.with_text("other.py", "x = 2\n")
    assert (
        judge.judge(after.with_text("data.py", data.replace("/ 9", "/ 9.0"))).verdict == "verified"
    )
    unused = judge.judge(after.with_text("data.py", data + "def size():\n    return 3\n"))
    assert unused.reason.startswith("The edit at data.py:7 and data.py:8 is not checked")


@pytest.mark.parametrize(
    ("reader", "verdict"), [("print(hidden)", "verified"), ("x = x * hidden[:, :3]", "changed")]
)
def test_a_write_that_no_longer_reaches_the_callers_tensor_is_named(reader, verdict):
    helper = "def percent(p):\n    p *= 100\n    return p.mean()\n"
    calls = f"score = percent(hidden)\n    {reader}"
    text = helper + edited(TRAINING, {"hidden += 1": calls, "head(hidden)": "head(body(x)) / 99"})
    text = edited(text, {"x[:, :1])": "x[:, :1]) + score / 100"})
    said = "no longer reaches `hidden`, so the code at cell 2:10 now reads the value from before"
    check(text, ({"p *= 100": "p = p * 100"}, f"{verdict}.*{said}"))


def test_a_write_that_only_its_own_name_reads_is_not_mentioned():
    assert judged(TRAINING, FIX).reason.endswith("equal the true ones.")


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_fault_in_a_child_process_is_said_to_be_there(tmp_path, monkeypatch, start):
    body = re.sub("(?m)^", "    ", TRAINING.rstrip())
    child = f"torch.multiprocessing.get_context({start!r}).Process(target=train)"
    main = f"if __name__ == '__main__':\n    child = {child}\n    child.start(); child.join()\n"
    write(tmp_path, {"train.py": f"{IMPORTS}\ndef train():\n{body}\n{main}"})
    monkeypatch.chdir(tmp_path)
    control = Judge(load_program("train.py"), PATIENT).control()
    assert not control.is_clean
    assert control.problem.startswith("The program trains in a child process")


@pytest.mark.parametrize(
    "error",
    [
        "torch.OutOfMemoryError('CUDA out of memory')",
        "getattr(torch, 'AcceleratorError', RuntimeError)('CUDA error: out of memory')",
    ],
)
def test_a_full_device_is_unchecked_and_not_remembered(error, runs):
    judge = Judge(program(f"raise {error}"), PATIENT)
    for _ in range(2):
        assert "ran out of memory" in judge.judge(program("pass")).reason
    assert runs == ["control", "control"]


def test_a_program_cannot_switch_to_kernels_that_do_not_repeat():
    text = (
        "import os; torch.backends.cudnn.benchmark = True\n"
        "torch.backends.cudnn.deterministic = False\n"
        "assert torch.backends.cudnn.deterministic and not torch.backends.cudnn.benchmark\n"
        "assert os.environ['NVIDIA_TF32_OVERRIDE'] == '0'\n"
        "with torch.backends.cudnn.flags(enabled=False): pass"
    )
    assert Judge(program(text), PATIENT).control().is_clean
