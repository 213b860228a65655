"""Runs cells in a real kernel, and returns their widgets as HTML that needs no kernel."""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

import gradblame

_KEPT = Path(__file__).resolve().parents[1] / "build" / "site-recordings"
_RECORD = (
    "from IPython.display import JSON; from gradblame.widget.recording import record_latest; "
    "display(JSON(record_latest()))"
)


def widgets_of(cells: Sequence[str]) -> list[list[str]]:
    """Return the widgets that each cell shows. They are kept until a cell or gradblame changes."""
    key = hashlib.sha256(json.dumps([_release(), *cells]).encode()).hexdigest()
    kept = _KEPT / f"{key}.json"
    if not kept.exists():
        _KEPT.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(_record(cells)), encoding="utf-8")
    return [list(map(_html, shown)) for shown in json.loads(kept.read_text(encoding="utf-8"))]


def _html(recording: str) -> str:
    return (
        f'<div class="recorded"><script type="application/json">{recording}</script>'
        "<noscript>The widget needs JavaScript.</noscript></div>"
    )


def _record(cells: Sequence[str]) -> list[list[str]]:
    # Each cell is followed by one that records, and that takes no number and is in no replay.
    sources = [source for cell in cells for source in (cell, f"exec({_RECORD!r}, {{}})")]
    notebook = new_notebook(cells=list(map(new_code_cell, sources)))
    this_python = KernelSpecManager(kernel_dirs=[])
    with tempfile.TemporaryDirectory() as folder:
        kernel = AsyncKernelManager(
            kernel_spec_manager=this_python, transport="ipc", ip=f"{folder}/.kernel"
        )
        client = NotebookClient(notebook, km=kernel, timeout=600, startup_timeout=300)
        client.store_widget_state = False
        with client.setup_kernel(cwd=folder, cleanup_kc=True):
            for index, cell in enumerate(notebook.cells):
                client.execute_cell(cell, index, store_history=index % 2 == 0)
    return [cell.outputs[-1].data["application/json"] for cell in notebook.cells[1::2]]


@cache
def _release() -> str:
    """Return a text that changes with torch's release and with any code of gradblame."""
    files = sorted(Path(gradblame.__file__).parent.rglob("*.py"))
    return version("torch") + hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
