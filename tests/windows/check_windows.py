"""The commands on Windows. `make test-windows` runs this under Wine, with the tests of files."""

import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from gradblame.course.catalog import course_sheets
from gradblame.course.saved_notebooks import answer_cell
from gradblame.source import load_program
from gradblame.trial import Judge
from gradblame.trial.worker.isolation.short_names import in_ascii
from support.command import FAULTY, FIXED, SILENT, gradblame, notebook, places, write
from support.processes import is_gone, wait_for
from support.trials import FIX, IMPORTS, PATIENT, TRAINING, edited, judged

SCRIPT = "mon modèle/entraîne.py"

LOADER = f"""\
{IMPORTS}
from torch.utils.data import DataLoader
log = open("log.txt", "w")  # each worker runs this line again
if __name__ == "__main__":
    layer = nn.Linear(2, 1)
    for x in DataLoader(torch.randn(8, 2), 2, num_workers=2):
        hidden = layer(x).tanh()
        hidden += 1
        layer.zero_grad()
        hidden.sum().backward()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    assert sys.platform == "win32"
    monkeypatch.chdir(tmp_path)
    return tmp_path


def as_notepad_saves(text):
    return ("\ufeff# Zoë’s model\n" + text).replace("\n", "\r\n").encode()  # noqa: RUF001


def test_run_blames_the_line_and_draws_the_graph(folder):
    write(folder, {SCRIPT: as_notepad_saves(FAULTY)})
    ran = gradblame(folder, "run", "--json", "r.json", "--html", "r.html", str(Path(SCRIPT)))
    assert ran.status == 1, ran.err
    ((kind, blamed, saved),) = places(folder / "r.json")
    assert (kind, Path(blamed), Path(saved)) == ("overwritten", *map(Path, lines(6, 5)))
    assert ">ExpBackward0<" in (folder / "r.html").read_text("utf-8")


def lines(*numbers):
    return [f"{SCRIPT}:{number}" for number in numbers]


def test_a_pipe_in_the_systems_code_page_gets_the_whole_diagnosis(folder):
    write(folder, {SCRIPT: FAULTY.replace("hidden", "θ")})
    ran = gradblame(folder, "run", SCRIPT, PYTHONIOENCODING="")
    assert ran.status == 1
    assert "UnicodeEncodeError" not in ran.err
    assert "overwritten: now version 1" in ran.err


@pytest.mark.parametrize(
    ("edit", "verdict"), [(FIXED, "verified"), (SILENT, "masked")], ids=range(2)
)
def test_judge(folder, edit, verdict):
    write(folder, {SCRIPT: as_notepad_saves(FAULTY), "mon essai.py": as_notepad_saves(edit)})
    ran = gradblame(folder, "judge", "--json", "r.json", SCRIPT, "mon essai.py")
    assert json.loads((folder / "r.json").read_bytes())["verdict"] == verdict, ran.out + ran.err
    assert "cannot fully protect your files" in " ".join(ran.err.split())


def test_fix_writes_one_line_and_keeps_the_files_form(folder):
    write(folder, {SCRIPT: as_notepad_saves(FAULTY)})
    ran = gradblame(folder, "fix", "--write", SCRIPT, timeout=1200)
    assert ran.status == 0, ran.err
    assert (folder / SCRIPT).read_bytes() == as_notepad_saves(FIXED)


def test_grade(folder):
    exercise = course_sheets()[0].exercises[0]
    answers = {"Peña, Ana": exercise.solved()[0], "Zoë": exercise.starter}
    cells = {name: answer_cell(exercise.id, answer) for name, answer in answers.items()}
    write(folder / "élèves", {f"{name}.ipynb": notebook(cell) for name, cell in cells.items()})
    options = ["--csv", "marks.csv", "--only", exercise.id]
    ran = gradblame(folder, "grade", *options, "élèves", timeout=1200)
    assert ran.status == 1, ran.err
    with (folder / "marks.csv").open(encoding="utf-8", newline="") as file:
        marks = {row["submission"]: row["passed"] for row in csv.DictReader(file)}
    assert marks == {"Peña, Ana.ipynb": "true", "Zoë.ipynb": "false"}


def test_a_loader_with_workers_is_watched_and_its_trials_change_no_file(folder):
    write(folder, {"a.py": LOADER, "b.py": edited(LOADER, FIX)})
    gradblame(folder, "run", "--json", "r.json", "a.py")
    assert places(folder / "r.json") == [("overwritten", "a.py:8", "a.py:7")]
    write(folder, {"log.txt": "kept"})
    judgement = Judge(load_program("a.py"), PATIENT).judge(load_program("b.py"))
    assert judgement.verdict == "verified", judgement.reason
    assert (folder / "log.txt").read_text() == "kept"


def test_other_spellings_of_a_path_lose_no_file(folder):
    names = ("case.txt", "long.txt", "drive.txt", "copied.txt")
    write(folder, dict.fromkeys(names, "kept"))
    text = r"""
        import os, shutil
        open("CASE.TXT", "w").close()
        assert open("case.txt").read() == ""
        os.remove("Case.txt")
        assert not os.path.exists("case.txt") and "case.txt" not in os.listdir()
        open("\\\\?\\" + os.path.abspath("long.txt"), "w").close()
        open(os.path.abspath("drive.txt")[2:], "w").close()
        shutil.copy2("long.txt", "copied.txt")
        assert open(SHORT).read() == ""
        assert [open(name).read() for name in ("long.txt", "drive.txt", "copied.txt")] == [""] * 3
    """
    short = in_ascii(str(folder / "long.txt"))
    assert "~" in short
    write(folder, {"a.py": edited(text, {"SHORT": repr(short)})})
    outcome = Judge(load_program("a.py"), PATIENT).control()
    assert (outcome.error, outcome.problem) == ("", "")
    assert [(folder / name).read_text() for name in names] == ["kept"] * len(names)


def test_accents_in_a_trials_path_are_not_the_edits_error():
    no_short_names = "import ctypes; ctypes.windll.kernel32.GetShortPathNameW = lambda *_: 0\n"
    save = "torch.jit.script(body).save('model.pt'); optimizer.step()"
    judgement = judged(no_short_names + TRAINING, FIX | {"optimizer.step()": save})
    assert judgement.verdict == "unchecked"
    assert "Set TMPDIR" in judgement.reason


def test_a_query_may_run():
    text = "import subprocess; assert b'Windows' in subprocess.check_output('ver', shell=True)\n"
    judgement = judged(text + TRAINING, FIX)
    assert judgement.verdict == "verified", judgement.reason


def test_a_crash_is_not_blamed_on_memory():
    crash = "import os; os._exit(0xC0000005 - 2**32)"
    judgement = judged(TRAINING, FIX | {"optimizer.step()": crash})
    assert (judgement.verdict, judgement.needs) == ("unchecked", "")
    assert "crashed" in judgement.reason
    assert "memory" not in judgement.reason


def test_no_worker_outlives_its_killed_owner(folder):
    sign_in = "import os, tempfile; open(f'{tempfile.gettempdir()}/{os.getpid()}.pid', 'w').close()"
    write(folder, {"a.py": f"{sign_in}\nsum(range(10**15))"})
    temporary = Path(tempfile.gettempdir())
    command = [sys.executable, "-m", "gradblame", "fix", "a.py"]
    with subprocess.Popen(command) as owner:
        try:
            (signed,) = wait_for(lambda: list(temporary.glob("gradblame-*/tmp/*.pid")), 600)
            family = psutil.Process(owner.pid).children(recursive=True)
        finally:
            owner.kill()
    assert int(signed.stem) in [process.pid for process in family]
    wait_for(lambda: all(map(is_gone, family)))
    assert not signed.parents[1].exists()
