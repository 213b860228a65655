"""Numbers that are typed in earn nothing, and a gradient that is computed passes in any style."""

import pytest

from gradblame.course.catalog import Exercise, Solution, course_sheets
from gradblame.course.check import Checker

COURSE = {each.id: each for sheet in course_sheets() for each in sheet.exercises}
ONLY_THESE = "is right only for the task's own values"


@pytest.fixture(scope="module", params=["solutions", "record"])
def check(request):
    """Check an answer as `grade` does, or as a learner's copy of a private sheet does."""
    checker, copies = Checker(), {}

    def check(solution, answer):
        exercise = Exercise("task", solution, (Solution(),))
        if request.param == "record":
            if solution not in copies:
                copies[solution] = checker.learners_copy(exercise)
            exercise = copies[solution]
        return checker.check(exercise, answer)

    return check


def result_of(program):
    variables = {}
    exec(program, variables)
    return variables


def start(values):
    return f"import torch\ntorch.manual_seed(0)\nx = {values}.requires_grad_()\n"


SMALL = start("torch.tensor([0.5, 1.0])")
TANH = "loss = (2 * x.tanh()).sum()\nloss.backward()\n"
TYPED = {
    "assigned": "x.sum().backward()\nx.grad = typed",
    "copied": "x.sum().backward()\nx.grad.copy_(typed)",
    "through-data": "x.sum().backward()\nx.grad.data = typed",
    "as-argument": "(x * 1).backward(gradient=typed)",
    "hook": "x.register_hook(lambda _: typed)\nx.sum().backward()",
    "function": """
class Typed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x.tanh())
    backward = staticmethod(lambda ctx, _: typed)
Typed.apply(x).sum().backward()""",
    "factor": "(x * typed).sum().backward()",
    "factor-and-loss": "((x * typed).sum() + constant).backward()",
    "depends-on-x": "(x * x * typed / torch.tensor([1.0, 2.0])).sum().backward()",
    "other-tensor": "x = torch.zeros(2, requires_grad=True)\n(x * typed).sum().backward()",
}


def typing(beginning, ending, how):
    """Return an answer that has the solution's gradient and loss as literals."""
    right = result_of(beginning + ending)
    x, loss = right["x"], right["loss"]
    constant = (loss - (x * x.grad).sum()).item()
    numbers = f"typed, constant = torch.tensor({x.grad.tolist()}), {constant}\n"
    return f"{beginning}{numbers}{TYPED[how]}\nprint(x.grad)\n"


@pytest.mark.parametrize("how", TYPED)
def test_each_way_of_typing_a_gradient_is_refused(check, how):
    result = check(SMALL + TANH, typing(SMALL, TANH, how))
    assert result.status == "failed"
    # These two read `.grad` before they write to it, so the first comparison refuses them.
    assert ("differs" if how in ("copied", "through-data") else ONLY_THESE) in result.reason


@pytest.mark.parametrize(
    ("values", "ending"),
    [
        ("torch.linspace(-1, 1, 20)", TANH),
        ("torch.randn(130, 130)", TANH),
        ("torch.tensor(0.5)", TANH),
        ("torch.zeros(3)", "loss = x.softmax(0)[0]\nloss.backward()\n"),
        ("torch.ones(3)", "loss = x.norm()\nloss.backward()\n"),
        ("torch.tensor([3.0, 4.0])", "loss = x.norm()\nloss.backward()\n"),
    ],
    ids=["twenty", "sketched", "scalar", "zeros", "ones", "any-scale"],
)
def test_it_is_refused_for_any_starting_value(check, values, ending):
    solution = start(values) + ending
    assert check(solution, solution).status == "passed"
    assert ONLY_THESE in check(solution, typing(start(values), ending, "assigned")).reason


@pytest.mark.parametrize("how", ["assigned", "hook", "function"])
def test_it_is_refused_where_the_gradient_is_the_same_for_all_values(check, how):
    linear = "loss = (x * torch.tensor([3.0, 4.0])).sum()\nloss.backward()\n"
    assert ONLY_THESE in check(SMALL + linear, typing(SMALL, linear, how)).reason
    for right in ("(x * 1).backward(torch.tensor([3.0, 4.0]))", "(3 * x[0] + 4 * x[1]).backward()"):
        assert check(SMALL + linear, SMALL + right).status == "passed"


def test_typed_forces_do_not_pass_the_courses_gravity():
    gravity = COURSE["gravity"]
    forces = result_of(gravity.solved()[0])["stars"].grad.tolist()
    beginning = gravity.starter.partition("offsets =")[0]
    answer = f"{beginning}stars.sum().backward()\nstars.grad = torch.tensor({forces})\nstars.grad"
    assert f"The gradient of `stars` {ONLY_THESE}" in Checker().check(gravity, answer).reason


TRAINING = """\
import torch
torch.manual_seed(0)
data, target = torch.randn(8, 3), torch.randn(8, 1)
model = torch.nn.Linear(3, 1, bias=False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
seen = []
for step in range(3):
    optimizer.zero_grad()
    (model(data) - target).square().mean().backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    seen.append(model.weight.grad.tolist())
    optimizer.step()
"""
BACKWARD = "(model(data) - target).square().mean().backward()"
CLIP = "torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)"


def test_typed_gradients_in_a_training_loop_are_refused(check):
    typed = f"model.weight.grad.copy_(torch.tensor({result_of(TRAINING)['seen']}[step]))"
    assert ONLY_THESE in check(TRAINING, TRAINING.replace(CLIP, typed)).reason


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (CLIP, "model.weight.grad *= min(1, 0.5 / model.weight.grad.norm())"),
        (
            BACKWARD,
            "for i in range(8): ((model(data[i]) - target[i]).square().sum() / 8).backward()",
        ),
        (
            BACKWARD,
            "loss = (model(data) - target).square().mean()\n"
            "    (model.weight.grad,) = torch.autograd.grad(loss, model.weight)",
        ),
        ("optimizer =", "model.weight = torch.nn.Parameter(model.weight.data + 0)\noptimizer ="),
    ],
    ids=["clipped-by-hand", "accumulated", "assigned", "copied-weight"],
)
def test_training_in_another_style_passes(check, old, new):
    result = check(TRAINING, TRAINING.replace(old, new))
    assert result.status == "passed", result.reason


TARGET = """\
import torch
x = torch.tensor([0.0, 0.5, 1.0])
target = x.flip(0).exp()
x.requires_grad_()
((x + 1).log() - target).square().sum().backward()
"""


@pytest.mark.parametrize(
    "edits",
    [
        [("1.0])", "1.0], requires_grad=True)"), ("x.flip", "x.detach().flip")],
        [("torch.tensor([0.0, 0.5, 1.0])", "torch.linspace(0, 1, 3)")],
        [("torch.tensor([0.0, 0.5, 1.0])", "torch.tensor([0, 1, 2]) / 2")],
        [("x.requires_grad_()", "x.requires_grad = True")],
        [("x.requires_grad_()", "x = torch.nn.Parameter(x.clone())")],
        [("(x + 1)", "(x + torch.ones(3))")],
        [(".backward()", ".backward()\nassert abs(x.grad[0] + 5.4366) < 1e-3")],
    ],
    ids=["early", "linspace", "computed", "attribute", "parameter", "constant", "self-test"],
)
def test_the_same_tensor_made_in_another_way_passes(check, edits):
    result = check(TARGET, Exercise("task", TARGET).edited(edits))
    assert result.status == "passed", result.reason


def test_an_answer_that_refuses_other_values_is_told_its_error(check):
    result = check(SMALL + TANH, f"{SMALL}assert x[0] == 0.5\n{TANH}")
    assert ONLY_THESE in result.reason
    assert "raises `AssertionError` at line 5" in result.reason


@pytest.mark.parametrize(
    "ending",
    [
        "(3 * x).sum().backward()",
        "(x + 0.51).acosh().sum().backward()",
        f"assert x[1] == 1\n{TANH}",
    ],
    ids=["linear", "nan", "raises"],
)
def test_a_solution_that_other_values_do_not_suit_still_passes(check, ending):
    result = check(SMALL + ending, SMALL + ending)
    assert result.status == "passed", result.reason
