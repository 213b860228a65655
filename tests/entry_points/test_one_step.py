"""A bare `%gradblame` leads to working training in a real kernel, whatever has happened there."""

import time

import pytest

from support.command import write
from support.live_notebook import LiveNotebook

LOAD, ASK = "%load_ext gradblame", "%gradblame"
DATA = "import os, time, torch\nfrom torch import nn\ntorch.manual_seed(0)\nx = torch.randn(32, 4)"
MODEL = "model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))"
OPTIMIZER = "optimizer = torch.optim.SGD(model.parameters(), 0.3)"
UPDATE = "optimizer.zero_grad(); loss.backward(); optimizer.step()"
FAULT = "out = model(x).sigmoid()\nout *= 2\nout.sum().backward()"
NET = """\
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 8), nn.Linear(8, 1)

    def forward(self, x):
        out = self.head(self.body(x)).sigmoid()
        out *= 2
        return out
"""
MEND = ("out *= 2", "out = out * 2")


def train(loss="model(x).square().mean()", steps=5):
    return f"for i in range({steps}):\n    loss = {loss}\n    {UPDATE}"


TURNS_NAN = train("(model(x) + 3).sqrt().mean()", 30)


def flat(shown):
    return " ".join(shown.text.split())


def ran(kernel, *cells, start=(LOAD, DATA, MODEL, OPTIMIZER)):
    """Returns a notebook whose cells have run once. By default `cells` begin at cell 5."""
    notebook = LiveNotebook(kernel, *start, *cells)
    notebook.run()
    return notebook


def test_an_unwatched_nan_is_traced_and_its_fix_starts_from_finite_weights(kernel):
    notebook = ran(kernel, TURNS_NAN, train(steps=2), start=(DATA, MODEL, OPTIMIZER))
    shown = notebook.add(f"{LOAD}\n{ASK}")
    assert shown.statuses[0].startswith("nan-gradient: model has weights that are NaN")
    assert "cell 4:2 loss = (model(x) + 3).sqrt().mean() ^^^" in flat(shown)
    assert "The weights were already NaN before cell 5 began." in flat(shown)
    advice = notebook.use(notebook.best_fix())
    assert advice["text"] == (
        "Rerun cell 2, then cell 3, then cell 4. That resets `model`: any training so far is lost."
    )
    notebook.follow(advice)
    assert notebook.value("model[0].weight.isfinite().all().item()") == "True"


def test_a_nan_value_and_a_watched_cell_lead_to_the_same_line(kernel):
    notebook = ran(kernel, TURNS_NAN)
    assert "`sqrt` of" in notebook.add("%gradblame [loss.item()][-1]").text
    watched = notebook.add(f"%%gradblame\n{TURNS_NAN}")
    assert watched.text.startswith("nan-gradient: model had NaN weights before this cell began")
    assert "^^^" not in watched.text
    assert "`%gradblame` finds it. To start from finite weights, rerun cell 3, then" in flat(
        watched
    )
    assert notebook.best_fix()
    assert "`sqrt` of" in notebook.add(ASK).text


def test_healthy_training_in_a_module_gets_the_table_of_its_first_steps(kernel, kernel_folder):
    body = train(steps=10**9).replace("range(1000000000)", "steps").replace("\n", "\n    ")
    write(kernel_folder, {"fitting.py": f"def fit(model, optimizer, x, steps):\n    {body}\n"})
    endless_in_a_trial = "range(3 if hasattr(get_ipython(), 'kernel') else 10**9)"
    fit = f"fitting.fit(model, optimizer, x, {endless_in_a_trial})"
    shown = ran(kernel, "import fitting", fit, "print(model)").add(ASK)
    assert shown.text.startswith("No findings so far. Watched 1,000 backward calls")
    assert "`%gradblame --whole` runs all of them." in flat(shown)
    assert "fresh run of cell 6" in flat(shown)
    assert "Parameters: 4 of 4 learned." in shown.text


@pytest.mark.parametrize("first_line", ["", "%%gradblame\n"])
def test_grad_mode_left_off(kernel, first_line):
    notebook = ran(kernel, "torch.set_grad_enabled(False)\nscore = model(x)", first_line + train())
    advice = "Run `torch.set_grad_enabled(True)`, then cell 6."
    shown = flat(notebook.add(ASK))
    assert f"Grad mode is off in this kernel: cell 5:1 has left it off. {advice}" in shown
    assert "block" not in shown
    steps = notebook.use(notebook.best_fix())
    assert steps["text"] == "Run `torch.set_grad_enabled(True)`, then cell 5, then cell 6."
    notebook.follow(steps)
    assert notebook.add(ASK).text.startswith("No findings.")


def test_a_deleted_switch_is_not_offered_for_deletion_again(kernel):
    notebook = ran(kernel, "torch.set_grad_enabled(False)\nscore = model(x)")
    notebook.texts[4] = "score = model(x)"
    notebook.run(4)
    notebook.add(train())
    assert "in a text that the cell no longer has" in flat(notebook.add(ASK))
    offer = notebook.ask("bench.offer")
    assert not offer["findable"]
    notebook.follow(offer["remedy"])


def test_a_cell_run_twice_on_one_graph(kernel):
    step = f"loss = model[2](feats).square().mean()\n{UPDATE}"
    notebook = ran(kernel, "feats = model[:2](x)", step)
    assert notebook.run(5).error == "RuntimeError"
    shown = flat(notebook.add(ASK))
    assert "You ran this cell twice, as cell 6 and as cell 7" in shown
    assert "Rerun cell 5, then cell 7." in shown
    notebook.follow(notebook.ask("bench.offer.remedy"))
    notebook.follow(notebook.use(notebook.best_fix()))
    others = notebook.ask("bench._search.fixes")[1:]
    assert "retain_graph" in str(others)
    assert not any(one["trial"]["card"]["recommended"] for one in others)
    assert notebook.texts[5] == f"feats = model[:2](x)\n{step}"
    assert not notebook.run(5, 5).error


@pytest.mark.parametrize("first", [(MODEL, OPTIMIZER), (f"{MODEL}\n{OPTIMIZER}",)])
def test_a_model_rebuilt_under_its_old_optimizer(kernel, first):
    notebook = ran(kernel, MODEL.replace("8", "6"), train(), start=(LOAD, DATA, *first))
    shown = notebook.add(ASK)
    assert shown.text.startswith("untrained-parameter: model was rebuilt under its old optimizer")
    assert "unknown" not in shown.text
    offer, before = notebook.ask("bench.offer"), notebook.value("model[0].bias")
    assert not offer["findable"]
    notebook.follow(offer["remedy"])
    assert notebook.value("len(model[0].bias)") == "6"
    assert notebook.value("model[0].bias") != before


@pytest.mark.parametrize("is_loaded", [True, False])
def test_a_mended_error_is_not_the_present_one(kernel, is_loaded):
    start = (LOAD if is_loaded else "pass", DATA, NET, f"model = Net()\n{OPTIMIZER}")
    notebook = ran(kernel, train(), start=start)
    notebook.texts[2] = NET.replace(*MEND)
    notebook.run(2, 3)
    if is_loaded:
        assert notebook.add(ASK).text.startswith("The error of cell 5 is mended")
    notebook.run(4)
    assert "No findings. Watched 5 backward calls" in notebook.add(f"{LOAD}\n{ASK}").text


def test_a_second_try_is_not_blamed_for_the_graph_that_the_first_has_freed(kernel):
    notebook = ran(kernel, "out = model(x).sigmoid()\nout *= 2\nloss = out.exp().sum()")
    notebook.add("loss.backward()")
    assert "a second time" in notebook.run(5).text
    assert "cell 5:2 out *= 2 ^^^" in flat(notebook.add(ASK))


def test_a_later_cell_that_fails_on_a_missing_gradient_is_watched_too(kernel):
    moved = "inputs = x.requires_grad_().double()\ninputs.sum().backward()"
    shown = flat(ran(kernel, moved, "inputs.grad.norm()").add(ASK))
    assert "missing-gradient: " in shown
    assert "No findings" not in shown


def test_the_steps_keep_a_loaded_and_frozen_backbone(kernel):
    load = "model.body.weight.data.fill_(0.5)\nmodel.body.requires_grad_(False)"
    cells = (NET, "model = Net()", load, "print(model)", OPTIMIZER, train())
    notebook = ran(kernel, *cells, ASK, start=(LOAD, DATA))
    advice = notebook.use(notebook.judged("cell 3", *MEND))
    assert advice["text"].startswith(
        "Rerun cell 3, then cell 4, then cell 5, then cell 7, then cell 8."
    )
    notebook.follow(advice)
    assert notebook.value("model.body.weight.unique().tolist()") == "[0.5]"


@pytest.mark.parametrize("sets_mode", [True, False])
def test_a_cell_that_evaluates_and_saves_is_rerun_only_for_its_mode(kernel, sets_mode):
    save = "model.eval()\ntorch.save(model.state_dict(), 'best.pt')"
    last = "model.train()\n" * sets_mode + train()
    notebook = ran(kernel, NET, "model = Net()", OPTIMIZER, save, last, ASK, start=(LOAD, DATA))
    advice = notebook.use(notebook.judged("cell 3", *MEND))["text"]
    assert ("then cell 6" in advice, "saved in cell 6" in advice) == (not sets_mode,) * 2


def test_a_cell_that_makes_a_folder_and_one_that_reads_the_last_output(kernel, kernel_folder):
    last = f"os.makedirs('runs/one')\nopen('runs/one/log', 'a').close()\n{FAULT}"
    notebook = ran(kernel, "x * 2", "x = _", last)
    assert "cell 7:4 out *= 2 ^^^" in flat(notebook.add(ASK))
    notebook.follow(notebook.use(notebook.judged("cell 7", *MEND)))
    assert sorted(path.parent.name for path in kernel_folder.glob("runs/*/log")) == [
        "one",
        "one.old1",
    ]


@pytest.mark.parametrize("magics", ["%%time\n%%gradblame", "%%gradblame\n%%time"])
def test_a_timed_cell_takes_a_fix(kernel, magics):
    notebook = ran(kernel)
    shown = notebook.add(f"{magics}\n{FAULT}")
    assert "cell 5:4 out *= 2 ^^^" in flat(shown)
    assert "Wall time" in shown.text
    assert "No findings" in notebook.follow(notebook.use(notebook.judged("cell 5", *MEND))).text


def test_an_interrupted_replay_leaves_what_was_known_with_its_lines(kernel):
    slow = "time.sleep(3600 * (not hasattr(get_ipython(), 'kernel')))"
    ran(kernel, f"%%time\n{slow}\n{FAULT}")
    shown = kernel.run(ASK, interrupt_at="at cell 5:2. Interrupt the kernel to stop.")
    assert (shown.error, len(shown.displays)) == ("", 1)
    assert "cell 5:5 out.sum().backward()" in flat(shown)
    assert "The trial was interrupted." in flat(shown)


def test_each_message_leads_to_a_step_that_was_not_taken_yet(kernel):
    only_here = "if hasattr(get_ipython(), 'kernel'):\n    out *= 2"
    notebook = ran(kernel, f"out = model(x).sigmoid()\n{only_here}", "out.sum().backward()")
    assert "put `%%gradblame` on its first line" in flat(notebook.add(ASK))
    notebook.texts[5] = f"%%gradblame\n{notebook.texts[5]}"
    watched = flat(notebook.run(4, 5))
    assert "run `%gradblame on` and rerun them" in watched
    assert "%%gradblame" not in watched
    notebook.add("%gradblame on")
    assert "out *= 2 ^^^" in flat(notebook.run(4, 5))


def test_an_interrupt_of_the_idle_kernel_ends_the_widgets_trial(kernel):
    notebook = ran(kernel, f"%%gradblame\n{FAULT}")
    start = """
import sys, threading
endless = {"cell 5": "import time; time.sleep(3600)"}
sys.trial = threading.Thread(target=bench.apply, args=(endless, limits))
sys.trial.start()"""
    assert notebook.ask("sys.trial.is_alive()", start)
    for _ in range(100):  # one that comes before the kernel is idle again is the cell's
        kernel.interrupt()
        time.sleep(0.2)
        if notebook.value("__import__('sys').trial.is_alive()") == "False":
            return
        time.sleep(0.2)
    pytest.fail("the trial goes on")


def test_a_module_is_patched_and_nothing_else_of_it_is_lost(kernel, kernel_folder):
    write(kernel_folder, {"patched.py": NET})
    path, added = kernel_folder / "patched.py", "\ndef added():\n    pass\n"
    cells = ("from patched import Net", "model = Net()", OPTIMIZER, train(), ASK)
    notebook = ran(kernel, *cells, start=(LOAD, DATA))
    fix = notebook.judged("patched.py", *MEND)
    path.write_text(NET.replace("out *= 2", "out *= 3"))
    with pytest.raises(
        AssertionError, match=r"have changed in patched\.py, so nothing was written"
    ):
        notebook.use(fix)
    path.write_text(NET + added)
    advice = notebook.use(fix)
    assert path.read_text() == NET.replace(*MEND) + added
    assert advice["restarts"]
    assert "reads patched.py again. Rerun cell 1, then cell 2, then cell 3" in advice["text"]
    notebook.ask("bench.write({})")
    assert path.read_text() == NET + added


def test_under_autoreload_a_written_module_is_fixed_in_its_cell(kernel):
    written = f"%%writefile written.py\n{NET}"
    cells = (written, "from written import Net", "model = Net()", OPTIMIZER, train(), ASK)
    notebook = ran(kernel, *cells, start=(f"{LOAD}\n%reload_ext autoreload\n%autoreload 2", DATA))
    advice = notebook.use(notebook.judged("written.py", *MEND))
    model = notebook.value("id(model)")
    try:
        notebook.follow(advice)
    finally:
        kernel.run("%autoreload 0")
    assert notebook.texts[2] == written.replace(*MEND)
    assert advice["text"] == "Rerun cell 3, then cell 7."
    assert notebook.value("id(model)") == model


def test_variables_that_cannot_be_read_stop_nothing(kernel):
    odd = "odd = [nn.LazyLinear(2), nn.Linear(2, 2, device='meta'), torch.eye(2).to_sparse()]"
    notebook = ran(kernel, odd)
    assert "^^^" in notebook.add(f"%%gradblame\nodd\n{FAULT}").text
    assert notebook.use(notebook.judged("cell 6", *MEND))["text"] == "Rerun cell 6."


def test_while_on_what_may_be_meant_gets_one_line(kernel):
    head_only = OPTIMIZER.replace("model.", "model[2].")
    notebook = ran(kernel, "%gradblame on", head_only)
    first, second = notebook.add(train()), notebook.add(train())
    notebook.add(f"{MODEL}\n{OPTIMIZER}")
    waiting = notebook.add("for i in range(8):\n    model(x).sum().backward()")
    stepped = notebook.add("optimizer.step()")
    assert [len(one.text.splitlines()) for one in (first, second, waiting, stepped)] == [1, 0, 1, 0]
    assert notebook.add(ASK).text.startswith(
        "No findings. Watched 8 backward calls and 1 optimizer"
    )


def test_while_on_a_discarded_model_is_not_reported(kernel):
    listed = NET.replace(*MEND).replace("nn.Linear(8, 1)", "[nn.Linear(8, 1)]")
    listed = listed.replace("self.head(", "self.head[0](")
    notebook = ran(kernel, "%gradblame on", listed, "model = Net()", OPTIMIZER, train(steps=20))
    notebook.add(listed.replace("[nn.Linear(8, 1)]", "nn.ModuleList([nn.Linear(8, 1)])"))
    notebook.add("model = Net()")
    shown = notebook.add(train(steps=21)).text
    assert "rebuilt under its old optimizer" in shown
    assert "stray-gradient" not in shown
