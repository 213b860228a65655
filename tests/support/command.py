"""Run Python, or gradblame's command line, as a user would."""

import io
import json
import os
import signal
import subprocess
import sys
import zipfile
from dataclasses import dataclass

TIMEOUT = 300

# Line 4 saves, line 5 overwrites, line 6 needs the old value.
FAULTY = """\
import torch

weight = torch.ones(3, requires_grad=True)
hidden = weight.exp()
hidden += 1
hidden.sum().backward()
print(weight.grad)
"""
FIXED = FAULTY.replace("hidden += 1", "hidden = hidden + 1")
SILENT = FAULTY.replace("hidden += 1", "hidden.data.add_(1)")
LATE_CHANGE = """\
import torch

weight = torch.ones(3, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.001)
last = 50
for step in range(70):
    torch.ones(1).expand(10**7)  # counts as much work, so that a comparison ends early
    hidden = weight.exp()
    hidden += 1
    optimizer.zero_grad()
    (hidden.sum() * (1 if step < last else -1)).backward()
    optimizer.step()
"""
ENDLESS = SILENT + "import time\nprint('training', flush=True)\nwhile True: time.sleep(0.05)"


@dataclass
class Ran:
    status: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode().replace("\r\n", "\n")


def environment(**changes):
    return {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONIOENCODING": "utf-8", **changes}


def execute(folder, *command, stdin=b"", timeout=TIMEOUT, **variables):
    done = subprocess.run(
        command,
        cwd=folder,
        input=stdin,
        capture_output=True,
        env=environment(**variables),
        timeout=timeout,
    )
    return Ran(done.returncode, done.stdout, done.stderr.decode(errors="replace"))


def python(folder, *args, **options):
    return execute(folder, sys.executable, *args, **options)


def gradblame(folder, *args, **options):
    return python(folder, "-m", "gradblame", *args, **options)


def started(folder, *args, **variables):
    """The command line as a running process, for a test that interrupts it."""
    return subprocess.Popen(
        [sys.executable, "-m", "gradblame", *args],
        cwd=folder,
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's & ignores it
    )


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def zipped(files):
    """The bytes of a zip that holds these files."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def notebook(*cells, minor=5):
    """The JSON text that Jupyter would save for these code cells."""
    empty = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    stored = [{**empty, "source": text.splitlines(keepends=True)} for text in cells]
    content = {"cells": stored, "metadata": {}, "nbformat": 4, "nbformat_minor": minor}
    return json.dumps(content, indent=1, ensure_ascii=False) + "\n"


def places(report):
    """Each finding of a JSON report, as (kind, blamed place, saving place)."""

    def place(site):
        return site and f"{site['file']}:{site['line']}"

    findings = json.loads(report.read_text("utf-8"))["findings"]
    return [(one["kind"], place(one["blame"]), place(one["saved"])) for one in findings]
