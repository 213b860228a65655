"""A trial sees its own writes, and the user's files never do."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from gradblame.source import load_program
from gradblame.trial import Judge, Limits, isolation_notice
from support.command import python, write
from support.trials import FIX, IMPORTS, PATIENT, TRAINING, edited, judged, program

FILES = {"runs/log.txt": "old\n", "runs/best/model.pt": "precious", "data.csv": "1,2\n"}
PRELUDE = f"""{IMPORTS}
import os, shutil, tempfile
from pathlib import Path

def raises(error, call, *args):
    try:
        call(*args)
    except error:
        return True
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    write(tmp_path / "project", FILES)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def state_of(folder):
    return {
        path: (path.is_file() and path.read_bytes(), path.lstat().st_mode, path.lstat().st_mtime_ns)
        for path in folder.rglob("*")
    }


SCRIPTS = {
    "delete a folder, make it again and save a checkpoint": """
shutil.rmtree("runs")
assert not os.path.exists("runs/log.txt") and "runs" not in os.listdir()
os.makedirs("runs/best")
assert os.listdir("runs") == ["best"] and not os.listdir("runs/best")
torch.save({"a": torch.ones(2)}, "runs/best/model.pt")
assert torch.load("runs/best/model.pt")["a"].sum() == 2
assert torch.load(f=Path("runs/best/model.pt"), mmap=True)["a"].sum() == 2
""",
    "append, overwrite and update": """
with open("runs/log.txt", "a") as log:
    log.write("new\\n")
assert Path("runs/log.txt").read_text() == "old\\nnew\\n"
with open(file="data.csv", mode="r+") as data:
    data.write("9")
assert open("data.csv").read() == "9,2\\n"
Path("runs/best/model.pt").write_text("x")
assert os.path.getsize("runs/best/model.pt") == 1
os.write(os.open("data.csv", os.O_WRONLY | os.O_TRUNC), b"7")
assert open(b"data.csv").read() == "7"
""",
    "rename and move": """
os.rename("runs", "old runs")
assert open("old runs/best/model.pt").read() == "precious" and not os.path.exists("runs")
Path("draft").write_text("3,4")
os.replace("draft", "data.csv")
shutil.move("data.csv", "old runs")
assert sorted(os.listdir("old runs")) == ["best", "data.csv", "log.txt"]
shutil.copytree("old runs", "copy")
assert sorted(p.as_posix() for p in Path("copy").rglob("*.*")) == [
    "copy/best/model.pt", "copy/data.csv", "copy/log.txt"]
assert [top for top, _, _ in os.walk("copy")] == ["copy", os.path.join("copy", "best")]
""",
    "the usual errors": """
Path("runs/new").touch()
assert raises(FileExistsError, os.mkdir, "runs")
assert raises(FileExistsError, open, "data.csv", "x")
assert raises(FileNotFoundError, open, "nowhere/file", "w")
assert raises(FileNotFoundError, os.remove, "nothing")
assert raises(OSError, os.rmdir, "runs") and raises(OSError, os.remove, "runs")
os.remove("data.csv")
assert raises(FileNotFoundError, open, "data.csv")
assert raises(FileNotFoundError, os.remove, "data.csv")
""",
    "links": """
os.symlink(os.path.abspath("runs"), "latest")
Path("latest/log.txt").write_text("through a link")
assert Path("runs/log.txt").read_text() == "through a link"
os.remove("latest")
assert os.path.isdir("runs")
os.link("data.csv", "twin")
Path("twin").write_text("")
with tempfile.TemporaryDirectory() as scratch:
    os.symlink(os.path.abspath("data.csv"), scratch + "/data")
    Path(scratch, "data").write_text("from afar")
assert open("data.csv").read() == "from afar"
""",
    "another working folder": """
home = os.getcwd()
os.mkdir("out")
os.chdir("out")
assert os.getcwd() == os.path.join(home, "out")
assert open("../data.csv").read() == "1,2\\n"
Path("../data.csv").write_text("gone")
Path("result").write_text("here")
os.chdir("..")
assert open("out/result").read() == "here" and open("data.csv").read() == "gone"
""",
    "modes and times": """
os.chmod("data.csv", 0o600)
os.utime("runs/log.txt", (0, 0))
os.truncate("runs/best/model.pt", 1)
assert os.stat("runs/log.txt").st_mtime == 0 and open("runs/best/model.pt").read() == "p"
""",
    "libraries": """
import gzip, logging, sqlite3, tarfile, warnings
warnings.simplefilter("ignore")
np.save("runs/array.npy", np.ones(2))
np.savetxt("data.csv", np.load("runs/array.npy"))
assert np.loadtxt("data.csv").sum() == 2
logging.basicConfig(filename="runs/log.txt", filemode="w")
gzip.open("runs/log.gz", "wb").close()
tarfile.open("runs/log.tar", "w").close()
sqlite3.connect("runs/study.db").execute("create table trials (loss)")
if hasattr(torch.jit, "script"):
    torch.jit.script(nn.Linear(1, 1)).save("runs/best/model.pt")
    torch.jit.save(torch.jit.load("runs/best/model.pt"), "runs/log.txt")
with tempfile.NamedTemporaryFile(dir="runs", delete=False) as draft:
    draft.write(b"atomic")
os.replace(draft.name, "data.csv")
assert open("data.csv").read() == "atomic"
open(os.devnull, "w").write("nothing")
""",
    "what torch writes from C++": """
import torch.package, warnings
warnings.simplefilter("ignore")
with torch.package.PackageExporter("runs/best/model.pt") as package:
    package.save_text("notes", "a", "packed")
assert torch.package.PackageImporter("runs/best/model.pt").load_text("notes", "a") == "packed"
torch.from_file("data.csv", shared=True, size=4, dtype=torch.uint8)[0] = ord("7")
assert open("data.csv").read() == "7,2\\n"
with torch.profiler.profile() as profile:
    torch.ones(1)
profile.export_chrome_trace("runs/log.txt")
assert "traceEvents" in open("runs/log.txt").read()
""",
    "torch's rarer savers": """
import warnings
from torch.jit import mobile
warnings.simplefilter("ignore")
module = torch.jit.script(nn.Linear(1, 1))
savers = [
    torch.jit.trace(torch.sin, torch.ones(1)).save,
    lambda path: module._c.save(filename=path),
    module._save_for_lite_interpreter,
    lambda path: torch.jit.save_jit_module_to_flatbuffer(module, path),
    lambda path: torch._C._save_parameters({"a": torch.ones(1)}, path, False),
    lambda path: torch._C.PyTorchFileWriter(path).write_end_of_file(),
    lambda path: torch.distributed.FileStore(path + ".store").set("key", "value")
        or Path(path).write_text("the store is a file of its own"),
    lambda path: mobile._backport_for_mobile("runs/2", path, 7),
]
for number, save in enumerate(savers):
    save(f"runs/{number}")
    assert os.path.getsize(f"runs/{number}") > 8, number
assert torch.jit.load("runs/1").bias == module.bias
assert mobile._load_for_lite_interpreter("runs/2")(torch.zeros(1)) == module.bias
observer = torch.profiler.ExecutionTraceObserver().register_callback("runs/trace.json")
observer.unregister_callback()
assert os.path.exists("runs/trace.json")
""",
}


@pytest.mark.parametrize("text", SCRIPTS.values(), ids=SCRIPTS)
def test_the_program_reads_back_what_it_wrote_and_nothing_is_lost(folder, route, text):
    write(folder, {"train.py": PRELUDE + text})
    before = state_of(folder)
    outcome = Judge(load_program("train.py"), PATIENT).control()
    assert (outcome.error, outcome.problem) == ("", "")
    assert state_of(folder) == before


def test_those_scripts_hold_on_a_real_file_system_too(folder, tmp_path):
    for index, text in enumerate(SCRIPTS.values()):
        write(shutil.copytree(folder, tmp_path / str(index)), {"train.py": PRELUDE + text})
    run_all = f"""import os, runpy
for index in range({len(SCRIPTS)}):
    os.chdir(os.path.join({str(tmp_path)!r}, str(index)))
    runpy.run_path("train.py")"""
    ran = python(tmp_path, "-c", run_all)
    assert ran.status == 0, ran.err


def test_a_write_through_an_existing_link_stays_in_the_trial(folder, route, tmp_path):
    write(tmp_path, {"elsewhere/weights": "precious"})
    (folder / "store").symlink_to(tmp_path / "elsewhere")
    text = "open('store/weights', 'w').close(); assert not open('../elsewhere/weights').read()"
    assert Judge(program(text), PATIENT).control().error == ""
    assert (tmp_path / "elsewhere/weights").read_text() == "precious"


def test_each_trial_starts_from_the_real_files(folder, route):
    text = "import os; os.remove('data.csv'); os.mkdir('fresh')\n" + TRAINING
    assert judged(text, FIX).verdict == "verified"


def test_an_imported_module_leaves_no_bytecode(folder):
    write(folder, {"helper.py": "value = 1"})
    assert Judge(program("import helper"), PATIENT).control().error == ""
    assert not (folder / "__pycache__").exists()


def test_a_write_that_python_cannot_redirect_needs_overlayfs(folder, route):
    judgement = judged("import io; io.FileIO('data.csv', 'w')\n" + TRAINING, FIX)
    if route == "overlayfs":
        assert judgement.verdict == "verified"
    else:
        assert (judgement.verdict, judgement.needs) == ("unchecked", "effects")
        assert "`data.csv`" in judgement.reason
        assert "cell 2:1" in judgement.reason
    assert (folder / "data.csv").read_text() == "1,2\n"


LIBC = "import ctypes, os; libc = ctypes.CDLL(None)\n"
C_WRITES = {
    "overwrite": "assert libc.creat(b'data.csv', 0o644) >= 0",
    "truncate": "assert libc.truncate(os.path.abspath('data.csv').encode(), 0) == 0",
    "rename": "os.chdir('runs'); assert libc.rename(b'log.txt', b'../data.csv') == 0",
    "a command": "assert libc.system(b'rm -r runs; exit 0') == 0",
    "a new folder": "os.mkdir('new'); assert libc.creat(b'new/file', 0o644) >= 0",
}


@pytest.mark.parametrize("route", ["overlayfs", "landlock"], indirect=True)
@pytest.mark.parametrize("name", C_WRITES)
def test_compiled_code_changes_no_file_and_a_refusal_is_not_the_edits_error(folder, route, name):
    before = state_of(folder)
    judgement = judged(LIBC + TRAINING, FIX | {"body, head =": f"{C_WRITES[name]}; body, head ="})
    is_refused = route == "landlock" and name != "a command"
    assert judgement.verdict == ("unchecked" if is_refused else "verified"), judgement.reason
    assert state_of(folder) == before


def test_a_full_disk_is_not_the_edits_error():
    judgement = judged(
        TRAINING, FIX | {"optimizer.step()": "open('/dev/full', 'wb', 0).write(b'x')"}
    )
    assert judgement.verdict == "unchecked"
    assert "finds no room for its files" in judgement.reason


def test_an_edits_own_error_is_still_failing(route):
    text = "import os; os.mkdir('new')\n" + TRAINING
    for slip in ("open('missing')", "torch.ones(2) @ torch.ones(3)", "optimizer.stpe()"):
        assert judged(text, FIX | {"optimizer.step()": slip}).verdict == "failing", slip


@pytest.mark.parametrize("route", ["overlayfs"], indirect=True)
def test_compiled_code_keeps_away_from_shared_memory_and_file_modes(folder, route):
    before = state_of(folder)
    with tempfile.NamedTemporaryFile("w+", dir="/dev/shm") as shared:
        print("kept", file=shared, flush=True)
        text = (
            f"{LIBC}assert libc.creat(b'{shared.name}', 0o644) >= 0\n"
            "assert libc.chmod(b'data.csv', 0) == libc.utime(b'runs/log.txt', None) == 0"
        )
        assert Judge(program(text)).control().is_clean
        assert Path(shared.name).read_text() == "kept\n"
    assert state_of(folder) == before


def test_named_shared_memory_is_not_left_behind(route):
    name = f"gradblame-test-{os.getpid()}"
    start = (
        "from multiprocessing.shared_memory import SharedMemory\n"
        f"memory = SharedMemory({name!r}, create=True, size=8); memory.buf[0] = 7\n"
        f"other = SharedMemory({name!r}); assert other.buf[0] == 7\n"
    )
    assert judged(f"{start}{TRAINING}memory.unlink()", FIX).verdict == "verified"
    assert not Path("/dev/shm", name).exists()


LOADER = """
import torch
from torch.utils.data import DataLoader, TensorDataset
log = open("runs/log.txt", "w")
if __name__ == "__main__":
    data = TensorDataset(torch.ones(4, 2))
    loader = DataLoader(data, 2, num_workers=1, multiprocessing_context="{}")
    assert sum(x.sum() for (x,) in loader) == 8
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_dataloader_workers_run_and_change_no_file(folder, route, method, tmp_path, monkeypatch):
    long = tmp_path / ("too long for the path of a socket " * 3)
    long.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    write(folder, {"train.py": LOADER.format(method)})
    before = state_of(folder)
    outcome = Judge(load_program("train.py")).control()
    assert outcome.is_clean, outcome.error or outcome.problem
    assert state_of(folder) == before


@pytest.mark.parametrize("route", ["python"], indirect=True)
def test_a_spawned_workers_command_stops_the_trial(folder, route):
    command = "if __name__ != '__main__': import os; os.system('mkdir made')\n"
    write(folder, {"train.py": command + LOADER.format("spawn")})
    assert "`mkdir made`" in Judge(load_program("train.py")).control().problem
    assert not (folder / "made").exists()


@pytest.mark.parametrize("route", ["python"], indirect=True)
def test_without_enforcement_the_user_is_told_and_a_library_needs_consent(route):
    assert "cannot fully protect your files" in isolation_notice(Limits())
    text = "import safetensors.torch\n" + TRAINING
    refused = judged(text, FIX)
    assert (refused.verdict, refused.needs) == ("unchecked", "effects")
    assert "loads the compiled code of `safetensors`" in refused.reason
    assert judged(text, FIX, Limits(allow_effects=True)).verdict == "verified"
    optional = "try: import pyvips\nexcept ImportError: pass\n"
    assert judged(optional + TRAINING, FIX).verdict == "verified"


@pytest.mark.parametrize("route", ["python"], indirect=True)
@pytest.mark.parametrize(
    "load",
    [
        "import ctypes; ctypes.CDLL(None).creat(b'data.csv', 0o644)",
        "import zmq",  # compiled, and on no list
        "try: import h5py\nexcept ImportError: pass",
    ],
)
def test_without_enforcement_all_unknown_compiled_code_needs_consent(folder, route, load):
    judgement = judged(f"{load}\n{TRAINING}", FIX, Limits(allow_commands=True, allow_network=True))
    assert (judgement.verdict, judgement.needs) == ("unchecked", "effects")
    assert (folder / "data.csv").read_text() == "1,2\n"


@pytest.mark.parametrize("route", ["python"], indirect=True)
def test_the_packages_of_the_course_need_no_consent(folder, route):
    text = (
        "import gymnasium, matplotlib.pyplot as plt, PIL.Image, torchviz, yaml\n"
        "gymnasium.make('CartPole-v1').reset(); plt.plot([1]); plt.savefig('plot.png')\n"
        "PIL.Image.open('plot.png').convert('RGB').save('plot.jpg')\n"
    )
    judgement = judged(text + TRAINING, FIX)
    assert judgement.verdict == "verified", judgement.reason
    assert not list(folder.glob("plot.*"))


@pytest.mark.parametrize("route", ["python"], indirect=True)
def test_a_harmless_package_goes_without_its_optional_library(route, tmp_path, monkeypatch):
    package = "try: import pyarrow\nexcept ImportError: pass\ndef read(): import pyarrow"
    write(tmp_path, {"site-packages/pandas.py": package})
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    judgement = judged("import pandas\n" + TRAINING, FIX)
    assert judgement.verdict == "verified"
    assert "The trial did not load the compiled code of `pyarrow`." in judgement.notes
    judgement = judged("import pandas; pandas.read()\n" + TRAINING, FIX)
    assert (judgement.verdict, judgement.needs) == ("unchecked", "effects")


def test_a_save_from_torchscript_changes_no_file_and_is_not_blamed(folder, route):
    save = "def save(x):\n    torch.save(x, 'data.csv')\ntorch.jit.script(save)(x)"
    judgement = judged(TRAINING + save, FIX)
    assert judgement.verdict == ("verified" if route == "overlayfs" else "unchecked")
    assert (folder / "data.csv").read_text() == "1,2\n"


COPY_AS_ON_WINDOWS = """
import sys, types
from gradblame.trial.worker.isolation import overlay, redirect
windows = sys.modules["_winapi"] = types.SimpleNamespace(CopyFile2=lambda *_: sys.exit("real copy"))
redirect.install()
redirect.activate(overlay.Overlay(sys.argv[1]))
windows.CopyFile2("data.csv", "runs/log.txt", 0)
assert open("runs/log.txt").read() == "1,2\\n"
"""


def test_the_copy_function_of_windows_is_redirected(folder, tmp_path):
    before = state_of(folder)
    ran = python(folder, "-c", COPY_AS_ON_WINDOWS, str(tmp_path / "scratch"))
    assert ran.status == 0, ran.err
    assert state_of(folder) == before


def test_git_queries_run_and_leave_the_repository_alone(folder, route):
    who = "-c user.name=a -c user.email=a@example.org"
    subprocess.run(f"git init -q && git add . && git {who} commit -qm a", shell=True, check=True)
    os.utime(folder / "data.csv", (0, 0))  # so that git would like to refresh its index
    before = state_of(folder)
    text = """
        import os, subprocess
        assert len(subprocess.check_output(["git", "rev-parse", "HEAD"]).strip()) >= 40
        assert subprocess.check_output("git status --porcelain 2>/dev/null", shell=True) == b""
        assert os.popen("git log -1 --format='%an <%ae>' | cut -c1").read() == "a\\n"
    """
    outcome = Judge(program(text)).control()
    assert outcome.is_clean, outcome.error or outcome.problem
    assert state_of(folder) == before


@pytest.mark.parametrize(
    "command",
    [
        "os.system('mkdir made')",
        "subprocess.run('mkdir made', shell=True)",
        "subprocess.run([sys.executable, '-c', 'import os; os.makedirs(\"made\", exist_ok=True)'])",
    ],
)
def test_a_command_runs_only_when_allowed(folder, route, command):
    text = f"import os, subprocess, sys\ntry: {command}\nexcept BaseException: pass\n" + TRAINING
    refused = judged(text, FIX)
    assert refused.verdict == "unchecked"
    assert refused.needs == ("effects" if route == "python" else "commands")
    contained = judged(text, FIX, Limits(allow_commands=True))
    assert contained.verdict == ("unchecked" if route == "python" else "verified")
    assert not (folder / "made").exists()
    assert judged(text, FIX, Limits(time=600, allow_effects=True)).verdict == "verified"
    assert (folder / "made").is_dir()


@pytest.mark.parametrize("route", ["overlayfs", "landlock"], indirect=True)
def test_an_allowed_command_sees_the_trials_files_or_is_not_blamed(folder, route):
    text = f"{TRAINING}import os, subprocess; subprocess.run(['rm', 'data.csv'], check=True)\n"
    judgement = judged(
        text + "assert not os.path.exists('data.csv')", FIX, Limits(allow_commands=True)
    )
    expected = ("verified", "") if route == "overlayfs" else ("unchecked", "effects")
    assert (judgement.verdict, judgement.needs) == expected, judgement.reason
    assert (folder / "data.csv").exists()


def test_a_command_that_only_the_edit_runs_is_refused_too(folder):
    judgement = judged(
        TRAINING, FIX | {"body, head =": "import os; os.system('mkdir x'); body, head ="}
    )
    assert judgement.reason.startswith("The edited program runs the command `mkdir x`")


def test_a_library_may_ask_about_the_machine():
    text = "import ctypes.util, platform; platform.processor(); ctypes.util.find_library('m')\n"
    assert judged(text + TRAINING, FIX).verdict == "verified"


def test_trackers_are_off_and_the_rest_of_the_environment_is_the_callers(monkeypatch, tmp_path):
    Judge(program(edited(TRAINING, FIX)), PATIENT).control()  # the server has started by now
    write(tmp_path, {"extra/late_module.py": ""})
    monkeypatch.syspath_prepend(tmp_path / "extra")
    for name in ("WANDB_MODE", "MLFLOW_TRACKING_URI", "SET_LATE"):
        monkeypatch.setenv(name, "online")
    text = """
        import os, late_module
        assert os.environ["WANDB_MODE"] == "disabled" and os.environ["SET_LATE"] == "online"
        assert os.environ["MLFLOW_TRACKING_URI"].startswith("sqlite:")
    """
    assert Judge(program(text), PATIENT).control().error == ""
    assert os.environ["WANDB_MODE"] == "online"
