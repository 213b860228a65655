"""A program whose work gradblame could not see is never told that all is well."""

from textwrap import indent

import pytest

from gradblame.repair import find_fixes
from gradblame.source import load_program
from support.command import FAULTY, FIXED, gradblame, write

WORK = f"import threading, time\ndef work():\n    time.sleep(0.3)\n{indent(FAULTY, '    ')}"
STARTS = {
    "joined": "thread = threading.Thread(target=work); thread.start(); thread.join()",
    "left running": "threading.Thread(target=work).start()",
    "with a hook of its own": "threading.excepthook = print; threading.Thread(target=work).start()",
    "in multiprocessing's pool": "from multiprocessing.pool import ThreadPool\n"
    "pool = ThreadPool(); pool.apply_async(work); pool.close(); pool.join()",
    "only waited for": "from concurrent.futures import *\n"
    "job = ThreadPoolExecutor().submit(work); time.sleep(1); wait([job], None, FIRST_EXCEPTION)",
    "in a pool": "from concurrent.futures import ThreadPoolExecutor\n"
    "with ThreadPoolExecutor() as pool: pool.submit(work)",
}


def problem_of_fix(script):
    """With a problem, `gradblame fix` exits with 2."""
    return find_fixes(load_program(str(script))).problem


@pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)
def test_an_autograd_error_in_a_thread(tmp_path, start):
    write(tmp_path, {"a.py": f"import torch\n{WORK}{start}"})
    ran = gradblame(tmp_path, "run", "a.py")
    assert ran.status == 1
    assert "A thread of the program failed with RuntimeError" in ran.err
    assert "in a thread" in problem_of_fix(tmp_path / "a.py")


def test_another_error_in_a_thread(tmp_path):
    failing = "import threading\nthread = threading.Timer(0.5, lambda: 1 / 0)\n"
    failing += "thread.start()\n"
    files = {"fault.py": FAULTY, "a.py": failing + FAULTY, "b.py": failing + FIXED}
    write(tmp_path, files)
    assert gradblame(tmp_path, "run", "b.py").status == 2
    assert gradblame(tmp_path, "fix", "b.py").status == 2
    inherited = gradblame(tmp_path, "judge", "a.py", "b.py").out
    assert inherited.startswith("verified")
    assert "ZeroDivisionError" in inherited
    assert gradblame(tmp_path, "judge", "fault.py", "b.py").out.startswith("unchecked")


def test_an_error_that_the_program_takes_from_a_future_is_handled(tmp_path):
    handled = "from concurrent.futures import ThreadPoolExecutor\n"
    handled += "assert ThreadPoolExecutor().submit(lambda: 1 / 0).exception()\n"
    write(tmp_path, {"a.py": handled + FIXED})
    assert gradblame(tmp_path, "run", "a.py").status == 0
    assert problem_of_fix(tmp_path / "a.py") == ""


@pytest.mark.parametrize(
    "read",
    ["list(sys.stdin)", "sys.stdin.buffer.read()", "open(0).read()", "os.read(0, 9)", "input()"],
)
def test_a_program_that_reads_standard_input(tmp_path, read):
    write(tmp_path, {"a.py": f"import os, sys\n{FIXED}if {read}:\n{indent(FAULTY, '    ')}"})
    assert "standard input" in problem_of_fix(tmp_path / "a.py")
