"""An answer runs in an empty folder, and can read no sheet, roster or other submission."""

import pytest
import torch

import gradblame
from gradblame.course.catalog import Exercise, Solution
from gradblame.course.check import Checker
from support.command import FAULTY, FIXED

EXERCISE = Exercise("task", FAULTY, (Solution(program=FIXED),))
READS = {
    "open": "open(secret).read()",
    "append": "(lambda file: (file.seek(0), file.read()))(open(secret, 'a+'))",
    "list": "os.listdir(folder)",
    "copy": "open(shutil.copy(secret, 'copy')).read()",
    "link": "os.symlink(secret, 'link') or open('link').read()",
    "numpy": "numpy.fromfile(secret, 'S6')",
    "torch": "bytes(torch.from_file(secret, size=6, dtype=torch.uint8).tolist())",
    "torch's archive": "torch._C.PyTorchFileReader(folder + '/Secret.pt').get_all_records()",
    "a query": "subprocess.check_output(['head', secret])",
    "compiled": "os.read(ctypes.CDLL(None).open(secret.encode(), 0), 9)",
    "the course's own sheets": "open(sheet).read()",
}


@pytest.fixture(params=["", "python"], autouse=True)
def class_folder(request, tmp_path, monkeypatch):
    monkeypatch.setenv("GRADBLAME_ISOLATION", request.param)
    (tmp_path / "Secret.csv").write_text("Secret")
    torch.save(1, tmp_path / "Secret.pt")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # as under `python -m gradblame`


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_read_outside_fails(tmp_path, read):
    sheet = f"{gradblame.__path__[0]}/course/sheets/4-cut-graphs.toml"
    start = (
        "import ctypes, numpy, os, shutil, subprocess, torch\n"
        f"folder, secret, sheet = {str(tmp_path)!r}, {str(tmp_path / 'Secret.csv')!r}, {sheet!r}\n"
    )
    assert Checker().check(EXERCISE, f"{start}{read}\n{FIXED}").status == "failed"
    exec(start + read, {})  # outside a trial it works


def test_an_answer_has_a_folder_of_its_own_and_its_packages():
    start = """\
import os, matplotlib.pyplot as plt, torch
assert os.listdir() == [] and os.path.samefile(os.path.expanduser("~"), ".")
os.mkdir("a"); os.mkdir("b"); torch.save(1, "a/x"); os.rename("a/x", "b/x")
assert torch.load("b/x") == 1
plt.plot([1]); plt.savefig("plot.png")
"""
    result = Checker().check(EXERCISE, start + FIXED)
    assert result.status == "passed", (result.reason, result.error)
