"""Limits, seeding, cancelling, and the life of a worker, with fork and without."""

import os
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from gradblame.cancelling import CancelToken
from gradblame.model.errors import GradblameError
from gradblame.trial import Judge, Limits
from support.command import python, write
from support.processes import is_gone, wait_for
from support.trials import FIX, PATIENT, TRAINING, edited, judged, program, verdict_of

FOREVER = {"optimizer.step()": "while True: pass"}


@pytest.fixture
def scratch(monkeypatch, tmp_path):  # or pytest would put its own folders in there
    """Where the trials' scratch folders go, so that a test can see what a worker leaves there."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # a long path would not be used
        monkeypatch.setattr(tempfile, "tempdir", name)
        monkeypatch.setenv("TMPDIR", name)
        yield Path(name)


SIGN_IN = "import os, tempfile; open(f'{tempfile.gettempdir()}/{os.getpid()}.pid', 'w').close()\n"


def workers_in(scratch, count=1):
    wait_for(lambda: len(list(scratch.glob("*/tmp/*.pid"))) >= count)
    return [psutil.Process(int(file.stem)) for file in scratch.glob("*/tmp/*.pid")]


def test_an_endless_training_loop_is_stopped_and_the_first_sentence_says_so():
    judgement = judged(edited(TRAINING, {"for step in range(12)": "while True"}), FIX)
    assert judgement.verdict == "verified"
    assert judgement.reason.startswith("Only the first 1,001 steps were compared.")
    assert not judgement.is_whole


def test_the_work_after_a_late_fault_is_counted_and_not_timed():
    late = {
        "range(12)": "range(10**9)",
        "hidden += 1": "if step >= 20: hidden += 1; x[0, 0].expand(4_000_000)",
    }
    judgement = judged(edited(TRAINING, late), FIX)
    assert judgement.verdict == "verified"
    assert judgement.diagnosis.backward_calls == 71


def test_an_endless_loop_with_no_fault_is_not_called_clean():
    endless = edited(TRAINING, FIX | {"for step in range(12)": "while True"})
    outcome = Judge(program(endless), Limits(time=3)).control()
    assert (outcome.stopped.reason, outcome.is_clean, outcome.needs) == ("time", False, "time")
    assert "still running after 3 s" in outcome.problem


def test_a_run_reports_progress_until_it_is_cancelled():
    cancel, seen = CancelToken(), []

    def on_progress(progress):
        seen.append(progress)
        if progress.line == "cell 2:11":
            cancel.set()

    judge = Judge(program(edited(TRAINING, FIX) + "exec('while True: pass')"))
    outcome = judge.control(cancel, on_progress)
    assert (seen[-1].run, seen[-1].backward_calls) == ("control", 12)
    assert (outcome.stopped.reason, outcome.stopped.line) == ("cancelled", "cell 2:11")
    assert outcome.problem == "The program was cancelled before it ended. It was at cell 2:11."


def test_an_endless_edit_of_a_quick_program_is_stopped_without_a_limit(monkeypatch):
    monkeypatch.setattr("gradblame.trial.judging.hearing._EDITS_PAUSE", 1.0)
    judgement = judged(TRAINING, FIX | FOREVER, Limits())
    assert judgement.verdict == "unchecked"
    assert judgement.reason.startswith("The edited program was still running after")
    assert judgement.reason.endswith("It was at cell 2:10.")


def test_a_loop_inside_c_code_meets_it_too():
    outcome = Judge(program("sum(range(10**15))"), Limits(time=1)).control()
    assert "still running after 1 s" in outcome.problem


def test_the_memory_limit():
    greedy = "import time\ngreedy = torch.ones(250_000_000)\ntime.sleep(500)"
    assert "more than 900 MB" in Judge(program(greedy), Limits(600, 900)).control().problem


@pytest.mark.parametrize("limits", [{"time": 0}, {"time": float("nan")}, {"memory_mb": -1}])
def test_limits_must_be_positive(limits):
    with pytest.raises(GradblameError, match="above zero"):
        Limits(**limits)


@pytest.mark.parametrize(
    "death", ["import psutil; psutil.Process().kill()", "import os; os._exit(0)"]
)
def test_a_killed_worker_is_unchecked_and_the_judge_goes_on(death):
    judge = Judge(program(TRAINING), PATIENT)
    judgement = judge.judge(program(death))
    assert judgement.verdict == "unchecked"
    assert "ended from outside, or crashed" in judgement.reason
    assert judge.judge(program(edited(TRAINING, FIX))).verdict == "verified"


def test_trials_run_side_by_side_and_can_be_cancelled(scratch):
    judge = Judge(program(TRAINING), PATIENT)
    with ThreadPoolExecutor() as threads:
        cancel, edit = CancelToken(), program(SIGN_IN + "while 1: pass")
        endless = [threads.submit(judge.judge, edit, cancel) for _ in "ab"]
        workers = workers_in(scratch, 2)
        cancel.set()
        assert all(one.result().reason.startswith("The edited program was can") for one in endless)
    wait_for(lambda: all(map(is_gone, workers)))
    assert not list(scratch.glob("gradblame-*"))
    assert judge.judge(program(edited(TRAINING, FIX))).verdict == "verified"


def test_a_killed_server_is_replaced():
    judge = Judge(program(TRAINING), PATIENT)
    judge.control()
    servers = [child for child in psutil.Process().children() if not is_gone(child)]
    (server,) = (child for child in servers if child.cmdline()[-1:] == ["fork"])
    server.kill()
    wait_for(lambda: not server.is_running())
    assert judge.judge(program(edited(TRAINING, FIX))).verdict == "verified"


OWNER = """
from gradblame.source import load_program
from gradblame.trial import Judge, Limits
Judge(load_program("train.py"), Limits()).control()
"""


@pytest.mark.parametrize("no_fork", ["", "1"], ids=["fork", "spare"])
def test_no_worker_outlives_a_killed_parent(scratch, tmp_path, no_fork):
    write(tmp_path, {"train.py": SIGN_IN + "sum(range(10**15))"})  # no thread can run meanwhile
    environment = {**os.environ, "GRADBLAME_NO_FORK": no_fork}
    with subprocess.Popen([sys.executable, "-c", OWNER], cwd=tmp_path, env=environment) as owner:
        try:
            (worker,) = workers_in(scratch)
            family = psutil.Process(owner.pid).children(recursive=True)
        finally:
            owner.kill()
    assert worker in family
    wait_for(lambda: all(map(is_gone, family)))  # the watchdog ends last
    assert not list(scratch.glob("gradblame-*"))


def test_a_verdict_needs_neither_fork_nor_torch_in_the_caller(tmp_path):
    imports = "import torch; from torch import nn; import torch.nn.functional as F\n"
    text = imports + "open('log', 'w').close()\n" + TRAINING
    write(
        tmp_path,
        {
            "before.py": text,
            "after.py": edited(text, FIX),
            "site/sitecustomize.py": "import os; del os.fork, os.setsid, os.killpg",
        },
    )
    ran = python(
        tmp_path,
        "-c",
        "import sys; from gradblame.source import load_program as load\n"
        "from gradblame.trial import Judge, Limits\n"
        "print(Judge(load('before.py'), Limits(600)).judge(load('after.py')).verdict)\n"
        "print('torch' in sys.modules)",
        PYTHONPATH=str(tmp_path / "site"),
    )
    assert ran.out.split() == ["verified", "False"], ran.err
    assert not (tmp_path / "log").exists()


def test_a_program_that_seeds_nothing_repeats():
    sources = [
        "random.random()",
        "random.Random().random()",
        "random.seed() or random.random()",
        "np.random.rand()",
        "np.random.seed() or np.random.rand()",
        "np.random.default_rng().random()",
        "np.random.RandomState().rand()",
        "secrets.randbelow(1000) / 1000",
        "os.urandom(1)[0] / 256",
        "hash('text') % 1000 / 1000",
        "torch.seed() % 1000 / 1000",
        "float(gymnasium.make('CartPole-v1').reset()[0][0])",
    ]
    noise = f"import gymnasium, os, random, secrets\nnoise = sum([{', '.join(sources)}])\n"
    text = noise + edited(TRAINING, {"x[:, :1]": "x[:, :1] + noise"})
    assert verdict_of(text, FIX).startswith("verified")


def test_a_program_that_still_does_not_repeat_is_unchecked():
    text = "import time; torch.manual_seed(time.perf_counter_ns())\n" + TRAINING
    assert verdict_of(text, FIX).startswith("unchecked: The program does not repeat")


def test_the_programs_own_calls_to_gradblame_are_inert():
    own = (
        "import gradblame, gradblame.trial\n"
        "gradblame.trial.warm_up()\n"
        "with gradblame.watch() as watched:\n"
    )
    text = own + textwrap.indent(TRAINING, "    ")
    assert verdict_of(text, FIX).startswith("verified")
