"""Trials reach the present fault in a real kernel, whatever that kernel did before."""

import pytest

from support.command import write
from support.server import listening

IMPORTS = (
    "import os, time, torch\nfrom torch import nn\nx, y = torch.randn(8, 4), torch.randn(8, 1)"
)
NET = """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 1)

    def forward(self, x):
        out = torch.sigmoid(self.layer(x))
        out = out * 2
        return out
"""
FAULTY_NET = NET.replace("out = out * 2", "out *= 2")
BUILD = "model = Net()\noptimizer = torch.optim.SGD(model.parameters(), lr=0.01)"
STEP = "optimizer.zero_grad(); (model(x) - y).square().mean().backward(); optimizer.step()"
TRAIN = f"for step in range(5):\n    {STEP}"
WATCHED = f"%%gradblame --report report\n{TRAIN}"
MEND = "report.judge({'out *= 2': 'out = out * 2'}%s)"
IN_TRIAL = "not hasattr(get_ipython(), 'kernel')"
# Stands for an hour of work: a trial that runs it never ends.
SLOW = f"time.sleep(3600 * ({IN_TRIAL}))"


def flat(shown):
    return " ".join(shown.text.split())


def test_a_class_is_edited_after_training_and_gradblame_is_loaded_last(kernel):
    for cell in (IMPORTS, NET, BUILD, f"{TRAIN}; {SLOW}", "1 / 0", FAULTY_NET, BUILD):
        kernel.run(cell)
    assert kernel.run(TRAIN).error == kernel.run(TRAIN).error == "RuntimeError"
    rerun = kernel.run("%load_ext gradblame\n%gradblame --rerun")
    assert rerun.text.startswith("overwritten: "), rerun.text
    assert "cell 6:8  out *= 2" in rerun.text
    assert "fresh run of cell 9" in flat(rerun)


@pytest.mark.parametrize(
    "earlier",
    [
        f"def fit():\n    for _ in 'ab':\n        {STEP}; {SLOW}\n    return x\ninputs = fit()",
        "os.makedirs('sub', exist_ok=True); os.chdir('sub'); open('seen', 'w').close()\ninputs = x",
        "assert os.system('mkdir -p data') == 0\ninputs = x",
        "inputs = x\nout = model.layer(x).exp(); out.data.round_(); out.sum().backward()",
        f"inputs = x\nundefined\n{SLOW}",
    ],
    ids=["a function that trains", "chdir", "command", "older fault", "error"],
)
def test_an_earlier_cell_does_not_spoil_the_verdict(run, earlier):
    for cell in (IMPORTS, NET, BUILD, earlier, FAULTY_NET, BUILD):
        run(cell)
    run(WATCHED.replace("model(x)", "model(inputs)"))
    verdict = run(MEND % "")
    assert verdict.text.startswith("verified: "), verdict.text


def test_an_interrupted_cell_is_not_waited_for(run):
    for cell in (IMPORTS, FAULTY_NET, BUILD):
        run(cell)
    endless = "print('waiting', flush=True)\nwhile True:\n    time.sleep(0.01)"
    assert run(endless, interrupt_at="waiting").error == "KeyboardInterrupt"
    run(WATCHED)
    assert run(MEND % "").text.startswith("verified: ")


def test_run_all_twice_is_replayed_once(run):

    for cell in (IMPORTS, FAULTY_NET, BUILD, WATCHED) * 2:
        run(cell)
    verdict = flat(run(MEND % ""))
    assert verdict.startswith("verified: ")
    assert "left out cell 2, cell 3, cell 4 and cell 5, whose results" in verdict


def test_a_fault_that_needs_the_earlier_training_gets_it(run):
    for cell in (IMPORTS, NET, BUILD, TRAIN.replace("5", "9")):
        run(cell)
    run("%%gradblame --report report\nout = model(x).exp()\nif step == 8:\n    out *= 2\n"
        "out.sum().backward()\noptimizer.step()")  # fmt: skip
    assert run(MEND % "").text.startswith("verified: ")


def test_a_module_that_was_edited_and_reloaded(run, kernel_folder):
    header = "import torch\nfrom torch import nn\n"
    write(kernel_folder, {"nets.py": header + NET})
    for cell in (IMPORTS, "%gradblame on", "import nets", BUILD.replace("Net", "nets.Net"), TRAIN):
        assert not run(cell).error
    write(kernel_folder, {"nets.py": f"{header}\n{FAULTY_NET}"})
    run("import importlib\nimportlib.reload(nets)\n" + BUILD.replace("Net", "nets.Net"))
    assert "nets.py:11  out *= 2" in run(TRAIN).text
    assert "nets.py:11  out *= 2" in run("%gradblame --rerun").text
    run(WATCHED)
    assert run(MEND % "").text.startswith("verified: ")


HELPER = """\
def double(
    out,  # a comment, and a layout that `ast.unparse` does not keep
):

    out = out * 2
    return out
"""


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [("method", NET, 11), ("function", HELPER + NET.replace("out * 2", "double(out)"), 8)],
    ids=["method", "function"],
)
def test_a_module_that_autoreload_has_patched(run, name, text, line):
    module = f"%%writefile {name}.py\nimport torch\nfrom torch import nn\n{text}"
    faulty = module.replace("out = out * 2", "out *= 2").replace("nn\n", "nn\n# a new line\n", 1)
    for cell in ("%reload_ext autoreload\n%autoreload 2", IMPORTS, module):
        run(cell)
    for cell in (f"from {name} import Net", BUILD, "time.sleep(1.1)", faulty):
        assert not run(cell).error
    shown = run(WATCHED)
    run("%autoreload 0")
    assert f"{name}.py:{line} out *= 2 ^^^^^^^^ overwritten" in flat(shown), shown.text
    assert " out = torch.sigmoid(self.layer(x)) ---" in flat(shown)
    verdict = run(MEND % "")
    assert verdict.text.startswith("verified: "), verdict.text


def test_an_error_in_a_script_that_a_cell_ran(run, kernel_folder):
    write(kernel_folder, {"train.py": f"\n{FAULTY_NET}{BUILD}\n{TRAIN}"})
    run("1 / 0")
    run(f"{IMPORTS}\n%run -i train.py")
    rerun = run("%gradblame --rerun")
    assert "train.py:9   out *= 2" in rerun.text
    assert "fresh run of cell 3" in flat(rerun)


def test_a_stopped_replay_is_never_healthy_and_says_how_to_go_on(run):
    for cell in (IMPORTS, FAULTY_NET, BUILD, f"{SLOW}\n{TRAIN}"):
        run(cell)
    limited = run("%gradblame --rerun --time-limit 1")
    assert (limited.error, limited.displays) == ("UsageError", [])
    assert "unchecked: " in limited.text
    assert "run `%gradblame --rerun --time-limit SECONDS`" in limited.text
    stopped = run("%gradblame --rerun", interrupt_at="at cell 5:1. Interrupt the kernel to stop.")
    assert "unchecked: The trial was interrupted. The program was at cell 5:1." in stopped.text
    assert (stopped.displays, stopped.status) == ([], "")


def test_consent_is_given_where_the_user_is(run):
    for cell in (
        IMPORTS,
        FAULTY_NET,
        BUILD,
        f"%%gradblame --report report\nos.system(':')\n{TRAIN}",
    ):
        run(cell)
    refused = flat(run(MEND % ""))
    assert refused.startswith("unchecked: ")
    assert "pass `allow_commands=True` to `judge`" in refused
    assert run(MEND % ", allow_commands=True").text.startswith("verified: ")
    assert "`%gradblame --rerun --allow-commands`" in run("%gradblame --rerun").text
    assert run("%gradblame --rerun --allow-commands").text.startswith("overwritten: ")
    with listening() as server:
        run(f"%%gradblame --report report\n{server.upload}\n{TRAIN}")
        assert "pass `allow_network=True` to `judge`" in flat(run(MEND % ""))
        assert "`%gradblame --rerun --allow-network`" in run("%gradblame --rerun").text
        assert len(server.received) == 1
        assert run(MEND % ", allow_network=True").text.startswith("verified: ")
        assert run("%gradblame --rerun --allow-network").text.startswith("overwritten: ")


def test_a_fault_that_does_not_recur_is_not_called_healthy(run):
    for cell in (IMPORTS, f"{FAULTY_NET}if {IN_TRIAL}:\n    Net = lambda: nn.Linear(4, 1)", BUILD):
        run(cell)
    assert run(TRAIN).error == "RuntimeError"
    rerun = run("%gradblame --rerun")
    assert (rerun.error, rerun.displays) == ("UsageError", [])
    assert "does not recur" in rerun.text
