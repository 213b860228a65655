"""Tests each rule that a lesson states against PyTorch alone, in the order of the lessons.

This folder also runs on the oldest and the newest torch. If a test fails there, mend the lesson.
"""

import math
import re
import warnings
import weakref
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.autograd import grad, gradcheck
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.functional import mse_loss

IN_PLACE = "modified by an inplace operation"
FREED = "backward through the graph a second time"
NO_GRAPH = "does not require grad and does not have a grad_fn"


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def run(program):
    """Run statements that may use the leaf `w` and the data `x`, and return their variables."""
    variables = {"torch": torch, "nn": nn, "grad": grad, "mse_loss": mse_loss}
    variables |= {"w": (torch.rand(2, 3) + 0.5).requires_grad_(), "x": torch.rand(2, 3) + 0.5}
    exec(compile(program, "<rule>", "exec"), variables)
    return variables


def error_of(program):
    """Return the message of the program's error, or "" if it has none."""
    try:
        run(program)
    except RuntimeError as error:
        return str(error)
    return ""


def operation_in(message):
    """Return X of "output 0 of X", without the suffix of earlier releases."""
    found = re.search(r"output 0 of (?:\w+::)*(\w+?)(?:Backward\d)?,", message)
    return found and found[1]


def anomaly_of(program):
    """Return the node that anomaly mode names, the line of the program, and the error."""
    with warnings.catch_warnings(record=True) as caught, torch.autograd.set_detect_anomaly(True):
        warnings.simplefilter("always")
        error = error_of(program)
    warning = next(str(each.message) for each in caught if "Error detected" in str(each.message))
    line = re.search(r'"<rule>", line (\d+)', warning)[1]
    return re.search(r"detected in (\w+?)Backward", warning)[1], int(line), error


def with_copies():
    return saved_tensors_hooks(lambda saved: saved.detach().clone(), lambda saved: saved)


def without_the_version_check():
    return saved_tensors_hooks(lambda saved: saved.data, lambda saved: saved)


def flat_gradient(loss, network):
    parts = grad(loss, list(network.parameters()), retain_graph=True)
    return torch.cat([part.flatten() for part in parts])


# The guide to the message


@pytest.mark.parametrize("name", ["exp", "tanh", "sigmoid", "relu", "softmax"])
def test_for_a_saved_output_the_message_names_the_operation_that_saved_it(name):
    call = "softmax(1)" if name == "softmax" else f"{name}()"
    node, _, error = anomaly_of(f"h = w.{call}; h += 1; h.sum().backward()")
    assert operation_in(error) == node == name.title()


@pytest.mark.parametrize("use", ["h.sin()", "h.log()", "h * w", "nn.Linear(3, 1)(h)"])
@pytest.mark.parametrize(
    ("write", "named"),
    [
        ("h += 1", "Add"),
        ("h /= 2", "Div"),
        ("nn.ReLU(inplace=True)(h)", "Relu"),
        ("h[0] = 0", "CopySlices"),
        ("h += 1; h /= 2", "Div"),
        ("h.detach().add_(1)", "Mul"),
        ("with torch.no_grad(): h += 1", "Mul"),
    ],
)
def test_for_a_saved_input_the_message_names_the_last_recorded_write(use, write, named):
    assert operation_in(error_of(f"h = w * 2; y = {use}\n{write}\ny.sum().backward()")) == named


def test_for_a_saved_input_anomaly_mode_names_another_operation_than_the_message():
    node, _, error = anomaly_of("h = w * 2; y = h.sin(); h.relu_(); y.sum().backward()")
    assert (node, operation_in(error)) == ("Sin", "Relu")


@pytest.mark.parametrize("write", ["h += 1", "h[1] = 0", "view += 1", "h.detach().add_(1)"])
def test_for_a_saved_view_the_message_says_as_strided_and_gives_the_views_shape(write):
    error = error_of(f"h = w * 2; view = h[0]; y = view.sin(); {write}; y.sum().backward()")
    assert operation_in(error) == "AsStrided"
    assert "FloatTensor [3]]" in error


def test_for_a_linear_layers_weight_the_message_gives_the_shape_reversed():
    error = error_of(
        "layer = nn.Linear(3, 5); y = layer(w); layer.weight.detach().add_(1); y.sum().backward()"
    )
    assert operation_in(error) == "AsStrided"
    assert "FloatTensor [3, 5]]" in error


@pytest.mark.parametrize(
    "program",
    [
        "y = w * x; x.zero_()",
        "y = w * x[0]; x.zero_()",
        "mask = x > 1; y = w.masked_fill(mask, 0); mask.zero_()",
        "index = torch.tensor([1]); y = w.index_select(0, index); index.zero_()",
        "conv = nn.Conv1d(2, 1, 1); y = conv(w[None]); conv.weight.detach().add_(1)",
    ],
)
def test_for_plain_data_or_a_leaf_the_message_names_no_operation(program):
    error = error_of(f"{program}; y.sum().backward()")
    assert IN_PLACE in error
    assert "output 0 of" not in error


# 0. Graphs, saved tensors and versions


def test_backward_adds_to_a_leafs_gradient_and_zero_grad_sets_it_to_none():
    weight = nn.Parameter(torch.ones(1))
    for _ in range(2):
        (3 * weight).sum().backward()
    assert (weight.grad_fn, weight.grad.item()) == (None, 6)
    torch.optim.SGD([weight]).zero_grad()
    assert weight.grad is None


def test_a_node_saves_a_tensor_without_copying_it():
    score = run("score = w.exp()")["score"]
    assert score.grad_fn._saved_result.data_ptr() == score.data_ptr()


@pytest.mark.parametrize(
    ("statement", "version"),
    [
        ("x += 1", 1),
        ("x[0] = 1", 1),
        ("x.mul_(2)", 1),
        ("x += 1; x[0] = 5; y = x * 2", 2),
        ("x = x + 1", 0),
        ("x.requires_grad_()", 0),
        ("x.detach_()", 0),
        ("x.share_memory_()", 0),
        ("with torch.no_grad(): x -= 1", 1),
    ],
)
def test_the_version_counts_the_writes(statement, version):
    assert run(statement)["x"]._version == version


def test_the_error_comes_at_backward_and_its_versions_count_the_writes_since_the_save():
    program = "h = w * 2; h += 1; y = h.sin(); h += 1; h.add_(1)"
    assert error_of(program) == ""
    assert "is at version 3; expected version 1" in error_of(f"{program}; y.sum().backward()")


def test_anomaly_mode_shows_the_line_that_saved_the_tensor():
    assert anomaly_of("h = w.exp()\nh += 1\nh.sum().backward()")[1] == 1


@pytest.mark.parametrize("line", ["h /= h.norm()", "h += nn.Linear(3, 3)(h)"])
def test_anomaly_mode_shows_the_guilty_line_if_that_line_saves_too(line):
    assert anomaly_of(f"h = w * 2\n{line}\nh.sum().backward()")[1] == 2


@pytest.mark.parametrize(("edit", "excess"), [("h.data += 1", 1), ("h = h + 1", 0)])
def test_a_write_through_data_gives_a_wrong_gradient_and_a_new_tensor_the_right_one(edit, excess):
    w = run(f"h = w.exp(); {edit}; h.sum().backward()")["w"]
    assert torch.allclose(w.grad, w.exp() + excess)


# 1. CopySlices


def test_filling_by_index_passes_on_the_whole_gradient():
    found = run(
        "t = torch.zeros(2); t[0] = w[0, 2]; t[1] = w[1, 0]; (t * x[0, :2]).sum().backward()"
    )
    assert type(found["t"].grad_fn).__name__ == "CopySlices"
    assert torch.equal(found["w"].grad[[0, 1], [2, 0]], found["x"][0, :2])


def test_autograd_grad_leaves_the_grad_attribute_alone():
    assert run("grad(w.sum(), w)")["w"].grad is None


def test_a_stray_gradient_piles_up_and_changes_only_a_network_that_a_step_reaches():
    def train(detach, shared):
        torch.manual_seed(0)
        online, x = nn.Linear(3, 1), torch.randn(4, 3)
        target, optimizer = (
            online if shared else nn.Linear(3, 1),
            torch.optim.SGD(online.parameters()),
        )
        sizes = []
        for _ in range(3):
            goal = target(x.flip(0)) + 1
            optimizer.zero_grad()
            mse_loss(online(x), goal.detach() if detach else goal).backward()
            optimizer.step()
            sizes.append(0 if target.weight.grad is None else target.weight.grad.norm())
        return online.weight, sizes

    weight, sizes = train(detach=False, shared=False)
    assert 0 < sizes[0] < sizes[1] < sizes[2]
    assert torch.equal(weight, train(detach=True, shared=False)[0])
    assert not torch.equal(train(False, shared=True)[0], train(True, shared=True)[0])


@pytest.mark.parametrize(
    ("statement", "recorded"),
    [
        ("y = net.eval()(x)", True),
        ("y = net(x).detach()", False),
        ("with torch.no_grad(): y = net(x)", False),
    ],
)
def test_detach_and_no_grad_keep_a_value_out_of_the_graph_and_eval_does_not(statement, recorded):
    found = run(f"net = nn.Linear(3, 1)\n{statement}\nagain = net(x)")
    assert (found["y"].requires_grad, found["again"].requires_grad) == (recorded, True)


# 2. Leaves


@pytest.mark.parametrize("write", ["w[0] = 1", "w += 1"])
def test_a_write_to_a_leaf_that_requires_grad_is_refused_at_once_except_under_no_grad(write):
    assert "leaf Variable that requires grad is being used in an in-place" in error_of(write)
    w = run(f"with torch.no_grad(): {write}")["w"]
    assert (w.is_leaf, w.requires_grad, w._version) == (True, True, 1)


def test_a_plain_tensor_joins_the_graph_by_a_recorded_write_only():
    assert not run("x[0] = w[0]")["x"].is_leaf
    assert not run("with torch.no_grad(): x[0] = w[0]")["x"].requires_grad


def test_a_network_learns_from_an_input_that_does_not_require_grad():
    assert run("net = nn.Linear(3, 1); net(x).sum().backward()")["net"].weight.grad.all()


def test_the_old_message_about_the_interior_can_still_be_reached():
    program = "y = (w * 2).sum(); w.requires_grad_(False); w += x.requires_grad_(); y.backward()"
    assert "moved into the graph interior" in error_of(program)


# 3. The critic's step

TWO_NETWORKS = """\
actor = nn.Linear(3, 3)
critic = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.SGD(critic.parameters(), lr=0.3)
actor_loss = -critic(actor(x)).mean()
critic_loss = critic(x).square().mean()
"""


def test_only_the_step_writes_to_a_weight_and_a_new_layer_is_at_version_1():
    layer = nn.Linear(3, 1)
    optimizer, versions = torch.optim.Adam(layer.parameters()), []
    for action in (
        optimizer.zero_grad,
        layer(torch.ones(3)).backward,
        lambda: nn.utils.clip_grad_norm_(layer.parameters(), 0.1),
        optimizer.step,
    ):
        action()
        versions.append(layer.weight._version)
    assert versions == [1, 1, 1, 2]


@pytest.mark.parametrize("input_needs_gradient", [False, True])
def test_a_linear_layer_saves_its_weight_only_for_its_inputs_gradient(input_needs_gradient):
    output = nn.Linear(3, 2)(torch.ones(4, 3, requires_grad=input_needs_gradient))
    assert (output.grad_fn._saved_mat2 is not None) == input_needs_gradient


def test_a_linear_layer_does_not_save_its_bias():
    program = "net = nn.Linear(3, 1); y = net(w); net.bias.detach().add_(1); y.sum().backward()"
    assert error_of(program) == ""


@pytest.mark.parametrize(
    ("order", "fails"),
    [
        ("critic_loss.backward(); optimizer.step(); actor_loss.backward()", True),
        ("critic_loss.backward(retain_graph=True); optimizer.step(); actor_loss.backward()", True),
        ("actor_loss.backward(); critic_loss.backward(); optimizer.step()", False),
        ("critic_loss.backward(); optimizer.step(); critic(actor(x)).sum().backward()", False),
    ],
)
def test_each_backward_pass_through_a_network_must_end_before_its_step(order, fails):
    error = error_of(TWO_NETWORKS + order)
    assert IN_PLACE in error if fails else error == ""


def test_a_loss_adds_to_the_gradient_of_every_network_that_it_passes_unless_inputs_are_named():
    assert run(TWO_NETWORKS + "actor_loss.backward()")["critic"][0].weight.grad.any()
    found = run(TWO_NETWORKS + "actor_loss.backward(inputs=list(actor.parameters()))")
    assert found["critic"][0].weight.grad is None
    assert found["actor"].weight.grad.any()


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "Adagrad"])
def test_a_fused_step_does_not_change_the_version(name):
    """The lessons say this of torch 2.13. Name there the first release that fails here."""
    weight = nn.Parameter(torch.ones(2))
    weight.sum().backward()
    getattr(torch.optim, name)([weight], lr=0.1, fused=True).step()
    assert (weight[0].item() < 1, weight._version) == (True, 0)


def test_after_an_uncounted_step_the_gradient_is_neither_the_old_nor_the_new_one():
    found = run(TWO_NETWORKS + "critic_loss.backward()")
    actor, critic = found["actor"], found["critic"]
    old = flat_gradient(found["actor_loss"], actor)
    for parameter in critic.parameters():
        parameter.data -= parameter.grad
    mixed = flat_gradient(found["actor_loss"], actor)
    new = flat_gradient(-critic(actor(found["x"])).mean(), actor)
    assert not torch.allclose(mixed, old, 0.01)
    assert not torch.allclose(mixed, new, 0.01)


# 4. The innocent +=


@pytest.mark.parametrize(("name", "version"), [("SGD", 41), ("AdamW", 81)])
def test_the_version_after_forty_steps(name, version):
    layer = nn.Linear(2, 1)
    optimizer = getattr(torch.optim, name)(layer.parameters())
    layer(torch.ones(2)).backward()
    for _ in range(40):
        optimizer.step()
    assert layer.weight._version == version


def test_plus_equals_on_a_loss_is_safe_and_changes_the_tensor_that_was_logged():
    found = run("loss = w.sum(); log = [loss, loss.item()]; loss += w.sum(); loss.backward()")
    assert found["log"][0].item() == pytest.approx(2 * found["log"][1])
    assert torch.equal(found["w"].grad, torch.full((2, 3), 2.0))


def test_a_loss_that_starts_as_zeros_has_a_graph_only_after_a_term_is_added():
    assert NO_GRAPH in error_of("torch.zeros(1).backward()")
    assert error_of("loss = torch.zeros(1); loss += w.sum(); loss.backward()") == ""


def test_a_detached_goal_leaves_a_network_learning_and_a_detached_prediction_does_not():
    start = "net = nn.Linear(3, 1); "
    assert run(start + "mse_loss(net(x), net(-x).detach()).backward()")["net"].weight.grad.all()
    start += "loss = mse_loss(net(x).detach(), x[:, :1]); "
    assert NO_GRAPH in error_of(start + "loss.backward()")
    assert run(start + "loss.requires_grad_().backward()")["net"].weight.grad is None


# 5. The hunt by hand


def test_removing_one_of_two_writes_lowers_the_version_in_the_message_by_one():
    program = "h = w.sigmoid(); h[0] = 0; {}.detach()[0].mul_(2); h.sum().backward()"
    assert "is at version 2;" in error_of(program.format("h"))
    assert "is at version 1;" in error_of(program.format("h.clone()"))


@pytest.mark.parametrize(
    ("retain", "advantage", "error"),
    [
        (False, "a", FREED),
        (True, "a", IN_PLACE),
        (True, "a.clone()", IN_PLACE),
        (False, "a.detach()", ""),
    ],
)
def test_only_a_detached_advantage_ends_both_errors(retain, advantage, error):
    found = error_of(
        f"{TWO_NETWORKS}a = 1 - critic(x); loss = (actor(x) * {advantage}).sum()\n"
        f"a.square().sum().backward(retain_graph={retain}); optimizer.step(); loss.backward()"
    )
    assert error in found if error else found == ""


# 6. Views, aliases and safe writes; 10. Build autograd


@pytest.mark.parametrize(
    ("other", "shares_memory", "shares_counter"),
    [(each, True, True) for each in ("x[0]", "x[:]", "x.T", "x.view(6)", "x.detach()")]
    + [(each, True, False) for each in ("x.data", "x.numpy()")]
    + [(each, False, False) for each in ("x[[0]]", "x.clone()")],
)
def test_which_tensors_share_memory_and_a_counter(other, shares_memory, shares_counter):
    x = run(f"other = {other}; other += 10")["x"]
    assert (bool(x.max() > 10), x._version > 0) == (shares_memory, shares_counter)


@pytest.mark.parametrize("write", ["h[1].detach().zero_()", "with torch.no_grad(): h[1].zero_()"])
def test_a_write_that_is_kept_out_of_the_graph_still_breaks_an_edge(write):
    assert IN_PLACE in error_of(f"h = w.softmax(1)\n{write}\nh.sum().backward()")


def test_the_refused_gradient_of_a_filled_sequence_would_have_been_right():
    layer = nn.Linear(4, 4)

    def gradient(read):
        h = torch.ones(3, 4)
        for t in range(2):
            h[t + 1] = layer(read(h[t]))
        return flat_gradient(h.sum(), layer)

    with pytest.raises(RuntimeError, match=IN_PLACE):
        gradient(lambda row: row)
    with without_the_version_check():
        unchecked = gradient(lambda row: row)
    assert torch.equal(unchecked, gradient(torch.clone))


@pytest.mark.parametrize(
    ("operation", "saved"),
    [(each, "") for each in ("h + 1", "h * 2", "h.sum()")]
    + [(each, "h") for each in ("h * h", "h.sin()", "nn.Linear(3, 3)(h)", "h @ w.T")]
    + [(each, "y") for each in ("h.exp()", "h.relu()", "h.tanh()", "h.sigmoid()", "h.softmax(1)")],
)
def test_a_write_is_safe_unless_the_operation_saved_that_tensor(operation, saved):
    for written in "hy":
        error = error_of(f"h = w * 2; y = {operation}; {written} += 1; y.sum().backward()")
        assert (IN_PLACE in error) == (written == saved)


@pytest.mark.parametrize(("before", "safe"), [("nn.Linear(3, 3)", True), ("nn.Tanh()", False)])
def test_relu_in_place_is_safe_after_a_linear_layer_and_not_after_tanh(before, safe):
    assert (error_of(f"nn.ReLU(inplace=True)({before}(w)).sum().backward()") == "") == safe


@pytest.mark.parametrize("views", ["h.chunk(2)", "h.split(1)", "h.unbind()", "list(h)"])
def test_views_that_are_made_together_may_be_written_only_without_gradients(views):
    assert "returns multiple views" in error_of(f"h = w * 1; {views}[0].zero_()")
    assert "returns multiple views" in error_of(f"h = x; {views}[0].add_(w[0])")
    assert error_of(f"h = x; {views}[0].zero_()") == ""


def test_an_operation_through_data_is_left_out_of_the_gradient():
    w = run("gate, _ = (w * 1).chunk(2); gate.data.sigmoid_(); gate.sum().backward()")["w"]
    assert torch.equal(w.grad[0], torch.ones(3))


@pytest.mark.parametrize(("activation", "kept"), [(nn.ReLU(), False), (nn.LeakyReLU(), True)])
def test_relu_frees_its_input_and_leaky_relu_keeps_it(activation, kept):
    between = nn.Linear(3, 3)(torch.ones(2, 3))
    memory = weakref.ref(between.untyped_storage())
    output = activation(between)
    del between
    assert output.grad_fn is not None
    assert (memory() is not None) == kept


def test_a_tensor_that_is_used_twice_gets_the_sum_of_both_gradients():
    w = run("(w * w).sum().backward()")["w"]
    assert torch.equal(w.grad, 2 * w)


# 7. Backward twice


def test_a_second_backward_pass_fails_only_if_a_node_saved_a_tensor():
    assert error_of("loss = (w + 1).sum(); loss.backward(); loss.backward()") == ""
    assert FREED in error_of("loss = w.exp().sum(); loss.backward(); loss.backward()")


def test_anomaly_mode_shows_a_line_that_two_losses_share():
    assert anomaly_of("h = w.tanh()\nh.sum().backward()\nh.mean().backward()")[:2] == ("Tanh", 1)


def test_retaining_the_graph_gives_the_gradient_of_the_sum_and_a_detach_does_not():
    def gradient(calls):
        torch.manual_seed(0)
        return run(f"h = w.tanh(); a = h.sum(); {calls}")["w"].grad

    added = gradient("(a + (h * x).sum()).backward()")
    assert torch.allclose(
        added, gradient("a.backward(retain_graph=True); (h * x).sum().backward()")
    )
    assert not torch.allclose(added, gradient("(a + (h.detach() * x).sum()).backward()"))


RECURRENT = """\
rnn, head, h = nn.RNNCell(3, 4), nn.Linear(4, 1), torch.zeros(2, 4)
optimizer = torch.optim.SGD([*rnn.parameters(), *head.parameters()])
for _ in range({iterations}):
    h = {state}
    head(h).sum().backward(retain_graph={retain})
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("state", "retain", "error"),
    [
        ("rnn(x, h)", False, FREED),
        ("rnn(x, h.clone())", False, FREED),
        ("rnn(x, h)", True, IN_PLACE),
    ],
)
def test_a_kept_state_fails_from_the_second_iteration_on(state, retain, error):
    assert error_of(RECURRENT.format(iterations=1, state=state, retain=retain)) == ""
    assert error in error_of(RECURRENT.format(iterations=3, state=state, retain=retain))


@pytest.mark.parametrize(
    ("state", "learns"), [("rnn(x, h.detach())", True), ("rnn(x, h).detach()", False)]
)
def test_an_rnn_learns_if_its_state_is_detached_going_in_and_not_coming_out(state, learns):
    rnn = run(RECURRENT.format(iterations=3, state=state, retain=False))["rnn"]
    assert (rnn.weight_hh.grad is not None) == learns


# 8. Silent faults


@pytest.mark.parametrize(
    ("write", "harmful"),
    [
        ("w.data.clamp_(-0.1, 0.1)", True),
        ("w.detach().numpy()[:] = 0", True),
        ("w.grad = x; torch.optim.SGD([w], lr=1, fused=True).step(); w.grad = None", True),
        ("w.data[1] = 0", False),
    ],
)
def test_copying_the_saved_tensors_changes_the_gradient_only_after_a_harmful_write(write, harmful):
    def gradient(saving):
        torch.manual_seed(0)
        with saving:
            return run(f"loss = w[0].square().sum(); {write}; loss.backward()")["w"].grad

    assert torch.equal(gradient(nullcontext()), gradient(with_copies())) != harmful


def test_under_no_grad_even_a_harmless_write_to_another_row_raises_the_error():
    program = "loss = w[0].square().sum()\nwith torch.no_grad(): w[1] = 0\nloss.backward()"
    assert IN_PLACE in error_of(program)


@pytest.mark.parametrize(
    "cut",
    ["torch.tensor(w.sum().item())", "torch.from_numpy(w.detach().numpy()).sum()", "w.argmax()"],
)
def test_a_cut_raises_an_error_for_the_whole_loss_and_none_for_one_term(cut):
    assert NO_GRAPH in error_of(f"{cut}.backward()")
    assert NO_GRAPH in error_of(f"grad({cut}, w, allow_unused=True)")
    assert torch.equal(run(f"(w.sum() + {cut}).backward()")["w"].grad, torch.ones(2, 3))


def test_only_a_terms_own_gradient_shows_a_cut_behind_requires_grad():
    found = run(
        "masked = torch.tensor([w.sum().item()], requires_grad=True).sum()\n"
        "right = torch.stack([w.sum()]).sum()\n"
        "paths = [grad(t, w, allow_unused=True, retain_graph=True)[0] for t in (masked, right)]\n"
        "(w.square().sum() + masked).backward()"
    )
    assert found["masked"].requires_grad
    assert found["w"].grad is not None
    assert [each is not None for each in found["paths"]] == [False, True]


def test_stack_takes_no_list_of_lists():
    with pytest.raises(TypeError):
        run("torch.stack([[w, w], [w, w]])")


# 9. Your own code


@pytest.mark.parametrize(
    ("before", "in_place", "safe"),
    [
        ("nn.ReLU()", "nn.Dropout(0.5, inplace=True)", False),
        ("nn.Sigmoid()", "nn.Hardtanh(0.1, 0.9, inplace=True)", False),
        ("nn.BatchNorm1d(3)", "nn.ReLU(inplace=True)", True),
        ("nn.Conv1d(2, 2, 1)", "nn.ELU(inplace=True)", True),
    ],
)
def test_a_layer_may_work_in_place_unless_the_one_before_saves_its_output(before, in_place, safe):
    error = error_of(f"{in_place}({before}(w)).sum().backward()")
    assert error == "" if safe else IN_PLACE in error


# 11. NaN

POINTS = """\
points = nn.Parameter(torch.randn(5, 2))
def loss_of():
    squares = (points[:, None] - points[None]).square().sum(2)
    return ({} - 1).square().mean()
loss = loss_of()
loss.backward()
"""


def test_which_operations_give_infinity_and_nan():
    zero, inf = torch.tensor(0.0), torch.tensor(100.0).exp()
    assert (inf.item(), zero.log().item()) == (math.inf, -math.inf)
    assert all(each.isnan() for each in (zero * inf, zero / zero, zero * torch.nan))


def test_a_nan_loss_can_come_from_the_backward_pass_before_it():
    found = run(POINTS.format("squares.sqrt()") + "torch.optim.SGD([points]).step()")
    assert found["loss"].isfinite()
    assert found["points"].isnan().all()
    assert found["loss_of"]().isnan()


def test_anomaly_mode_stops_at_the_first_nan_and_not_at_the_infinity_before_it():
    node, _, error = anomaly_of(POINTS.format("squares.sqrt()"))
    assert node == "Pow"
    assert "returned nan values" in error


@pytest.mark.parametrize(
    ("distances", "after", "finite"),
    [
        ("squares.sqrt()", "nn.utils.clip_grad_norm_([points], 1.0)", False),
        ("squares.sqrt() + 1e-12", "", False),
        ("(squares + 1e-12).sqrt()", "", True),
    ],
)
def test_only_a_change_of_the_input_of_sqrt_makes_the_gradient_finite(distances, after, finite):
    assert run(POINTS.format(distances) + after)["points"].grad.isfinite().all() == finite


@pytest.mark.parametrize("operation", ["{}.log()", "{}.sqrt()", "1 / {}"])
def test_a_branch_that_is_not_chosen_gives_a_nan_unless_its_input_is_replaced(operation):
    program = "z = torch.zeros(1, requires_grad=True); torch.where(z > 0, {}, 0).backward()"
    assert run(program.format(operation.format("z")))["z"].grad.isnan()
    assert run(program.format(operation.format("torch.where(z > 0, z, 1)")))["z"].grad == 0


@pytest.mark.filterwarnings("ignore:Input #0 requires gradient and is not a double")
def test_autograd_trusts_a_custom_backward_and_gradcheck_tests_it_in_float64_at_its_inputs():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 2 * ctx.saved_tensors[0] ** 2

    def passes(function, value, dtype=torch.float64):
        x = torch.tensor([value], dtype=dtype, requires_grad=True)
        return gradcheck(function, x, raise_exception=False)

    x = torch.tensor(2.0, requires_grad=True)
    assert grad(Cube.apply(x), x)[0] == 8
    assert (passes(Cube.apply, 2.0), passes(Cube.apply, 0.0)) == (False, True)
    assert (passes(torch.exp, 2.0), passes(torch.exp, 2.0, torch.float32)) == (True, False)


# 12. Missing gradients


@pytest.mark.parametrize(
    ("tensor", "is_leaf"),
    [(each, False) for each in ("w * 0.1", "w.double()", "(w * 0.1).requires_grad_()")]
    + [(each, True) for each in ("w.to('cpu')", "w.float()", "x * 0.1", "nn.Parameter(w * 0.1)")],
)
def test_a_recorded_operation_that_makes_a_new_tensor_gives_a_non_leaf(tensor, is_leaf):
    assert run(f"t = {tensor}")["t"].is_leaf == is_leaf


def test_converting_a_model_keeps_its_parameters_leaves():
    weight = nn.Linear(2, 2).to(torch.float64).weight
    assert (weight.dtype, weight.is_leaf, weight.requires_grad) == (torch.float64, True, True)


def test_a_non_leaf_keeps_a_gradient_only_on_request_and_no_optimizer_takes_it():
    with pytest.warns(UserWarning, match="not a leaf Tensor"):
        assert run("h = w * 2; h.sum().backward()")["h"].grad is None
    assert run("h = w * 2; h.retain_grad(); h.sum().backward()")["h"].grad.all()
    with pytest.raises(ValueError, match="can't optimize a non-leaf"):
        run("torch.optim.SGD([w * 2])")


@pytest.mark.parametrize("option", ["", "retain_graph=True", "create_graph=True"])
def test_a_gradient_has_a_graph_only_with_create_graph(option):
    error = error_of(f"(g,) = grad((w**3).sum(), w, {option}); grad(g.sum(), w)")
    assert error == "" if option.startswith("create") else NO_GRAPH in error


def test_a_view_that_is_made_after_the_forward_pass_is_not_in_the_graph():
    assert "not have been used in the graph" in error_of("grad(w.sum(), w[0])")
    assert run("(g,) = grad(w.sum(), w[0], allow_unused=True)")["g"] is None


def test_an_optimizer_updates_only_the_tensors_that_it_was_given():
    found = run(
        "net = nn.Sequential(nn.Linear(3, 3)); optimizer = torch.optim.SGD(net.parameters())\n"
        "old = net[0]; net[0] = nn.Linear(3, 3); before = net[0].weight.clone()\n"
        "net.train()(x).sum().backward(); optimizer.step()"
    )
    assert found["old"].weight.grad is None
    assert found["net"][0].weight.grad.all()
    assert torch.equal(found["net"][0].weight, found["before"])


@pytest.mark.parametrize(("container", "found"), [(list, 0), (nn.ModuleList, 2)])
def test_a_model_does_not_find_the_parameters_in_a_plain_list(container, found):
    model = nn.Module()
    model.layers = container([nn.Linear(2, 2)])
    assert len(list(model.parameters())) == found


def test_in_compares_the_values_of_tensors():
    assert "ambiguous" in error_of("w in [x, w]")


@pytest.mark.parametrize(
    ("mode", "use", "refused"),
    [
        ("inference_mode", "f", True),
        ("inference_mode", "f.detach()", True),
        ("inference_mode", "f.clone()", False),
        ("no_grad", "f", False),
    ],
)
def test_no_node_may_save_an_inference_tensor(mode, use, refused):
    program = f"with torch.{mode}(): f = x * 2\n"
    error = error_of(f"{program}nn.Linear(3, 1)({use})")
    assert "Inference tensors cannot be saved" in error if refused else error == ""
    assert run(f"{program}t = {use}")["t"].is_inference() == refused


def test_an_inference_tensor_has_no_version_counter():
    assert "do not track version" in error_of("with torch.inference_mode(): f = x * 2\nf._version")


def test_a_flat_relu_gives_zeros_and_a_frozen_or_unused_parameter_none():
    found = run(
        "unused, frozen = nn.Parameter(x.clone()), nn.Parameter(x.clone(), requires_grad=False)\n"
        "((w - 100).relu() + frozen).sum().backward()"
    )
    assert torch.equal(found["w"].grad, torch.zeros(2, 3))
    assert (found["unused"].grad, found["frozen"].grad) == (None, None)


def test_a_very_small_update_is_lost_in_rounding():
    found = run("before = w.clone(); w.sum().backward(); torch.optim.SGD([w], lr=1e-9).step()")
    assert torch.equal(found["w"], found["before"])


# 13. Hunts in code that you did not write


def test_reading_a_saved_attribute_runs_the_version_check():
    assert error_of("y = w.exp(); y.grad_fn._saved_result") == ""
    assert IN_PLACE in error_of("y = w.exp(); node = y.grad_fn; y += 1; node._saved_result")
    assert FREED in error_of("y = w.exp(); y.sum().backward(); y.grad_fn._saved_result")


def test_an_inner_modules_hook_runs_first_and_changes_nothing():
    model, x, ended = nn.Sequential(nn.Sequential(nn.Tanh())), torch.ones(2), []
    for name, module in model.named_modules():
        module.register_forward_hook(lambda *_, name=name: ended.append(name))
    assert torch.equal(model(x), x.tanh())
    assert ended == ["0.0", "0", ""]


def test_only_the_output_itself_shows_a_later_modules_write():
    model, kept = nn.Sequential(nn.Tanh(), nn.ReLU(inplace=True)), []
    model[0].register_forward_hook(lambda _, __, out: kept.extend([out, out.clone(), out.data]))
    model(torch.ones(2, requires_grad=True))
    assert [one._version for one in kept] == [1, 0, 0]
