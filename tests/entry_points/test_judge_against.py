"""`gradblame judge --against`: the working tree against a git revision."""

import json

import pytest

from gradblame.model.errors import GradblameError
from gradblame.source import diff, load_program
from gradblame.source.revisions import against_revision
from gradblame.trial import Judge
from support.command import FAULTY, FIXED, execute, gradblame, notebook, write

MAIN = """\
import json, sys, torch
from nets.layers import activate
from scaling import factor

weight = torch.ones(3, requires_grad=True)
shift = json.load(open("config.json"))["shift"] + int(sys.argv[1])
(activate(weight + shift) * factor).sum().backward()
print(weight.grad)
"""
LAYERS = "def activate(x):\n    x = x.exp()\n    x += 1\n    return x\n"
PROJECT = {
    "main.py": MAIN,
    "nets/__init__.py": "",
    "nets/layers.py": LAYERS,
    "scaling.py": "factor = 2\n",
    "config.json": '{"shift": 0}',
}
MENDED = {"nets/layers.py": LAYERS.replace("x += 1", "x = x + 1")}


def commit(folder, files):
    write(folder, files)
    who = ("-c", "user.name=a", "-c", "user.email=a@example.org")
    for words in (("init", "-q"), ("add", "."), (*who, "commit", "-qm", "Save")):
        assert execute(folder, "git", *words).status == 0


def test_modules_that_were_edited_added_and_deleted(tmp_path):
    commit(tmp_path, PROJECT)
    (tmp_path / "scaling.py").unlink()
    commit(tmp_path, MENDED)
    write(tmp_path, {"scaling/__init__.py": "factor = 1 + 1\n"})
    status = execute(tmp_path, "git", "status", "--short").out
    ran = gradblame(tmp_path, "judge", "--against", "HEAD~1", "-m", "main", "1")
    assert (ran.status, ran.out.split(":")[0]) == (0, "verified"), ran.out + ran.err
    assert execute(tmp_path, "git", "status", "--short").out == status


@pytest.mark.parametrize(
    ("name", "text", "reader"),
    [
        ("config.json", '{"shift": 0}', 'json.load(open("config.json"))'),
        ("config.py", "shift = 0", '__import__("runpy").run_path("config.py")'),
    ],
)
def test_a_changed_file_that_is_not_imported_counts(tmp_path, name, text, reader):
    main = MAIN.replace('json.load(open("config.json"))', reader)
    commit(tmp_path, {**PROJECT, "main.py": main, name: text})
    write(tmp_path, {**MENDED, name: text.replace("0", "1")})
    ran = gradblame(tmp_path, "judge", "--against", "HEAD", "--json", "r.json", "main.py", "0")
    assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "changed", ran.out


def test_two_modules_that_train_nothing_point_to_it(tmp_path):
    write(tmp_path, {"old.py": LAYERS, "new.py": MENDED["nets/layers.py"]})
    ran = gradblame(tmp_path, "judge", "old.py", "new.py")
    assert (ran.status, ran.out.split(":")[0]) == (1, "unchecked")
    assert "judge --against REV SCRIPT" in " ".join(ran.out.split())


def test_a_new_script_and_its_new_helpers_serve_both_programs(tmp_path, monkeypatch):
    commit(tmp_path, PROJECT)
    write(tmp_path, {**MENDED, "tools/show.py": "import helper", "tools/helper.py": "x = 1"})
    monkeypatch.chdir(tmp_path / "tools")
    before, after, _ = against_revision(load_program("show.py"), "HEAD")
    assert (before.text_of("show.py"), before.text_of("helper.py")) == ("import helper", "x = 1")
    assert before.text_of("../nets/layers.py") == LAYERS
    assert "-    x += 1\n+    x = x + 1\n" in diff(before, after)


def test_a_notebook_has_its_old_cells(tmp_path, monkeypatch):
    commit(tmp_path, {"my book é.ipynb": notebook("x = 1", FAULTY)})
    write(tmp_path, {"my book é.ipynb": notebook("x = 1", FIXED)})
    monkeypatch.chdir(tmp_path)
    before, after, _ = against_revision(load_program("my book é.ipynb"), "HEAD")
    assert (before.text_of("cell 2"), after.text_of("cell 2")) == (FAULTY, FIXED)


def test_an_edit_inside_a_submodule(tmp_path, monkeypatch):
    commit(tmp_path / "vendor", {"layers.py": LAYERS})
    commit(tmp_path, {"main.py": "import vendor.layers"})
    write(tmp_path, {"vendor/layers.py": "x = 1"})
    monkeypatch.chdir(tmp_path)
    before = against_revision(load_program("main.py"), "HEAD").before
    assert before.text_of("vendor/layers.py") == LAYERS


@pytest.mark.parametrize(
    ("revision", "message"),
    [("HEAD", "does not differ from HEAD"), ("v9", "no revision 'v9'"), ("--all", "no revision")],
)
def test_a_revision_that_will_not_do(tmp_path, monkeypatch, revision, message):
    commit(tmp_path, PROJECT)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GradblameError, match=message):
        against_revision(load_program("main.py"), revision)


def test_outside_a_repository(tmp_path):
    write(tmp_path, {"a.py": FAULTY})
    ran = gradblame(tmp_path, "judge", "--against", "HEAD", "a.py", LC_ALL="C")
    assert (ran.status, "not a git repository" in ran.err) == (2, True)


def relink(folder, name, target):
    (folder / name).unlink(missing_ok=True)
    (folder / name).symlink_to(target)


@pytest.mark.parametrize("isolation", ["", "python"])
@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("zero.json", "one.json", "changed"),
        ("zero.json", "also-zero.json", "verified"),
        (None, "one.json", "changed"),  # it was a plain file
        ("one.json", None, "changed"),
    ],
)
def test_a_changed_link_is_part_of_the_edit(tmp_path, monkeypatch, isolation, old, new, verdict):
    shifts = {"zero.json": 0, "also-zero.json": 0, "one.json": 1}
    write(tmp_path, PROJECT | {name: json.dumps({"shift": n}) for name, n in shifts.items()})
    if old:
        relink(tmp_path, "config.json", old)
    commit(tmp_path, {})
    (tmp_path / "config.json").unlink()
    relink(tmp_path, "config.json", new) if new else write(tmp_path, PROJECT)
    write(tmp_path, MENDED)
    status = execute(tmp_path, "git", "status", "--short").out
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRADBLAME_ISOLATION", isolation)
    before, after, _ = against_revision(load_program("main.py", ["1"]), "HEAD")
    judgement = Judge(before).judge(after)
    assert judgement.verdict == verdict, judgement.reason
    assert execute(tmp_path, "git", "status", "--short").out == status


def test_a_changed_link_to_code_gets_no_verdict(tmp_path):
    write(tmp_path, PROJECT | {"two.py": "factor = 2\n", "three.py": "factor = 3\n"})
    relink(tmp_path, "scaling.py", "two.py")
    commit(tmp_path, {})
    relink(tmp_path, "scaling.py", "three.py")
    write(tmp_path, MENDED)
    ran = gradblame(tmp_path, "judge", "--against", "HEAD", "main.py", "1")
    assert (ran.status, ran.out.split(":")[0]) == (1, "unchecked")
    assert "scaling.py" in ran.out
