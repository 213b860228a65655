"""A failure of the isolation, or a full disk, is named as that and not as the program's error."""

import pytest

from gradblame.trial.worker.isolation import linux
from support.command import FAULTY, FIXED, gradblame, python, write

pytestmark = pytest.mark.skipif(not linux.allows_namespaces(), reason="mounts a small disk")

WITH_A_MOUNT = """
import os, sys
from gradblame.trial.worker.isolation import linux
with linux.new_mount_namespace(follow_new_mounts=False):
    linux.mount("tmpfs", sys.argv[1], "tmpfs", options="size=1m")
os.execv(sys.executable, [sys.executable, "-m", "gradblame", "judge", "a.py", "b.py"])
"""


def judge_with_small_disk(folder, disk, **variables):
    return " ".join(python(folder, "-c", WITH_A_MOUNT, disk, **variables).out.split())


@pytest.mark.parametrize("route", ["landlock", "python"], indirect=True)
@pytest.mark.parametrize(
    "fill",
    [
        "torch.save(torch.ones(10**6), 'weights.pt')",
        "try: open('log', 'wb', 0).write(bytes(10**7))\nexcept OSError: pass",
    ],
)
def test_a_full_scratch_disk(tmp_path, route, fill):
    write(tmp_path, {"a.py": FAULTY + fill, "b.py": FIXED + fill})
    said = judge_with_small_disk(tmp_path, "/var/tmp", TMPDIR="/var/tmp")
    assert said.startswith("unchecked")
    assert "finds no room for its files" in said


BREAK = """
import sys
if "worker" in sys.orig_argv[-2]:
    from gradblame.trial.worker.isolation import mounts, protection
    {} = lambda *_: 1 / 0
"""


@pytest.mark.parametrize("function", ["mounts.mount_layers", "protection.Protection._can_write"])
def test_an_error_in_the_isolation(tmp_path, function):
    start = "try: open('log', 'w')\nexcept Exception: pass\n"
    files = {"a.py": start + FAULTY, "b.py": start + FIXED}
    write(tmp_path, files | {"site/sitecustomize.py": BREAK.format(function)})
    ran = gradblame(tmp_path, "judge", "a.py", "b.py", PYTHONPATH=str(tmp_path / "site"))
    said = " ".join(ran.out.split())
    assert said.startswith("unchecked")
    assert "gradblame failed to isolate it" in said
    assert "--allow" not in said


def test_mounts_that_were_left_read_only(tmp_path):
    """Overlayfs cannot cover a folder with a mount inside, and this system has no Landlock."""
    save = "torch.ops.aten.from_file('weights', True, 4)\n"
    no_landlock = BREAK.replace("mounts, protection", "linux").replace("1 / 0", "0")
    files = {"a.py": FAULTY + save, "b.py": FIXED + save, "mounted/file": ""}
    write(tmp_path, files | {"site/sitecustomize.py": no_landlock.format("linux.landlock_version")})
    said = judge_with_small_disk(tmp_path, "mounted", PYTHONPATH=str(tmp_path / "site"))
    assert said.startswith("unchecked")
    assert "The write was refused" in said
    assert not (tmp_path / "weights").exists()
