"""Set up Windows' Python under Wine, and run it. `make test-windows` does both.

python scripts/wine.py install FOLDER
python scripts/wine.py run FOLDER -m pytest ...
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import conda_forge

ROOT = Path(__file__).resolve().parents[1]
PYTHON = "3.12"  # the first whose `shutil.copy2` calls Windows' own CopyFile2
USER = "Zoë Müller"  # so that the paths of Python and of every temporary folder have such letters
PACKAGES = ["torch==2.13.0", "ipykernel", "matplotlib", "nbval", "pytest", "torchviz"]
# Later builds of these call functions that Wine 8 lacks.
FOR_WINE = ["numpy==1.26.4", "rpds-py==0.18.0", "safetensors==0.4.2"]

# Python 3.12 asks for its parent through PssCaptureSnapshot, which Wine 8 lacks too.
SITE_CUSTOMIZE = """\
import os, psutil
os.getppid = lambda: psutil.Process().ppid()
"""


def environment(folder: Path) -> dict[str, str]:
    return os.environ | {
        "WINEPREFIX": str(folder / "prefix"),
        "USER": USER,
        "WINEARCH": "win64",
        "WINEDEBUG": "-all",
        # With Wine's own C++ runtime, torch crashes in its second backward call.
        "WINEDLLOVERRIDES": "mscoree,mshtml=;winedbg.exe=d;msvcp140,vcruntime140,vcruntime140_1=n",
        "PYTHONIOENCODING": "utf-8",
        "KMP_AFFINITY": "disabled",
        "LC_ALL": "C.UTF-8",  # or Wine cannot store a name with an accent
    }


def install(folder: Path) -> None:
    home = folder / USER
    shutil.rmtree(folder, ignore_errors=True)
    conda_forge.install(home, [f"python={PYTHON}"], "win-64")
    (home / "DLLs" / "_wmi.pyd").unlink()  # its queries crash Wine 8, and `platform` can do without
    site = home / "Lib" / "site-packages"
    # pip would apply torch's requirements for Linux.
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--target", site]
    platform = ["--python-version", PYTHON, "--python-platform", "x86_64-pc-windows-msvc"]
    subprocess.run([*uv, *platform, "--editable", ROOT, *PACKAGES, *FOR_WINE], check=True)
    (site / "sitecustomize.py").write_text(SITE_CUSTOMIZE)
    for command in (["wineboot", "--init"], ["winecfg", "-v", "win10"]):
        subprocess.run(["wine", *command], env=environment(folder), check=True)


def run(folder: Path, *arguments: str) -> int:
    """Under Wine, Python starts only if its standard streams are pipes."""
    command = ["wine", folder / USER / "python.exe", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment(folder), bufsize=0, **pipes) as python:
        python.stdin.close()
        shutil.copyfileobj(python.stdout, os.fdopen(1, "wb", 0, closefd=False))
    return python.returncode


if __name__ == "__main__":
    action, folder, *arguments = sys.argv[1:]
    sys.exit({"install": install, "run": run}[action](Path(folder).resolve(), *arguments))
