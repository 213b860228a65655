"""gradblame beside the packages that Colab pins. `make test-colab` runs this with those."""

import sys
import tomllib
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement

from support.command import FAULTY
from support.kernel import running_kernel

HERE = Path(__file__).parent
LINES = (HERE / "colab.txt").read_text().splitlines()
PINS = dict(line.split("==") for line in LINES if "==" in line)
WIDGET = "application/vnd.jupyter.widget-view+json"

# The part of Colab's own module that anywidget calls.
COLAB = """\
import sys, types
sys.modules["google.colab.output"] = types.SimpleNamespace(
    enable_custom_widget_manager=lambda: None,
    _widgets=types.SimpleNamespace(_installed_url="manager.js"),
)"""


def test_installing_upgrades_no_pinned_package():
    project = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]
    needs = [Requirement(line) for line in (*project["dependencies"], *requires("anywidget"))]
    pinned = [need for need in needs if need.name in PINS and need.marker is None]
    assert {need.name for need in pinned} >= {"ipython", "ipywidgets"}
    assert [need for need in pinned if PINS[need.name] not in need.specifier] == []


def test_a_report_in_such_a_kernel(tmp_path):
    with running_kernel(sys.executable, tmp_path) as kernel:
        versions = kernel.run(
            "import IPython, ipykernel, ipywidgets\n"
            "print(IPython.__version__, ipykernel.__version__, ipywidgets.__version__)"
        )
        assert versions.text.split() == list(PINS.values())
        kernel.run(COLAB)
        assert kernel.run("imprt torch").error == "SyntaxError"
        assert kernel.run(FAULTY).error == "RuntimeError"
        shown = kernel.run("%load_ext gradblame\n%gradblame")
        rerun = kernel.run("%gradblame --rerun")
    assert "cell 4:6  hidden.sum().backward()" in shown.statuses[0]
    assert "cell 4:5  hidden += 1" in shown.text
    assert "cell 4:5  hidden += 1" in rerun.text
    assert rerun.metadata[-1][WIDGET] == {"colab": {"custom_widget_manager": {"url": "manager.js"}}}


def test_the_editor_and_a_verdict_follow_colabs_cells(tmp_path):
    *setup, fault = FAULTY.split("\n", 3)
    with running_kernel(sys.executable, tmp_path) as kernel:
        assert kernel.run("wieght").error == "NameError"
        kernel.run("%load_ext gradblame")
        for first_line in ("import math", "import torch"):  # one cell, edited and run again
            kernel.run(f"%%gradblame setup\n{first_line}\n", colab={"cell_id": "imports"})
        kernel.run(f"%%gradblame setup\n{setup[-1]}", colab={"cell_id": "weight"})
        kernel.run(f"%%gradblame --report report\n{fault}")
        opened = kernel.run(
            "import ipywidgets, json\n"
            "widgets = ipywidgets.Widget.widgets.values()\n"
            "*_, widget = (each for each in widgets if each.has_trait('opening'))\n"
            "print(json.loads(widget.opening)['offer']['file'])"
        )
        verdict = kernel.run("print(report.judge({'hidden += 1': 'hidden = hidden + 1'}))")
    assert opened.text == "cell 6\n"
    assert verdict.text.startswith("verified: "), verdict.text
    assert "Replayed: cell 4, cell 5, cell 6." in verdict.text
