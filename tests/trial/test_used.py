"""What counts as used, in the less usual ways to train and in programs that train nothing."""

import re

import pytest

from support.trials import FIX, TRAINING, check, edited, judged, short_comparisons, verdict_of


def test_no_optimizer():
    check(
        """
        w, v = torch.randn(3, requires_grad=True), torch.randn(3, requires_grad=True)
        y = w.exp()
        y *= v
        y.sum().backward()
        """,
        ({"y *= v": "y = y * v"}, "verified.*`v` and `w`"),
        ({"y *= v": "y = y * v.detach()"}, "masked.*`v` no longer gets a gradient"),
        ({"y *= v": "y = y + v"}, "changed"),
        ({"y.sum().backward()": ""}, "masked"),
    )


def test_gradients_that_are_cleared_in_between_all_count():
    check(
        """
        w = torch.randn(3, requires_grad=True)
        y = w.exp()
        y.sum().backward()
        w.grad = None
        y.prod().backward()
        """,
        ({"sum().backward(": "sum().backward(retain_graph=True"}, "verified"),
        ({"y.sum().backward()": "w.sum().backward()"}, "changed"),
    )


def test_the_results_of_autograd_grad():
    check(
        """
        x = torch.randn(3, requires_grad=True)
        y = x.tanh().sum()
        (slope,) = torch.autograd.grad(y, x)
        (again,) = torch.autograd.grad(2 * y, x)
        """,
        ({"grad(y, x)": "grad(y, x, retain_graph=True)"}, "verified"),
        ({"grad(2 * y, x)": "grad(x.sum(), x)"}, "changed"),
    )


def test_an_inputs_gradient_counts_where_it_is_read():
    text = edited(TRAINING, {"randn(8, 3)": "randn(8, 3, requires_grad=True)"})
    cut = {"body(x)": "body(x.detach())"}
    check(text, (FIX | cut, "verified"))
    check(text + "    print(x.grad)\n", (FIX, "verified"), (FIX | cut, "changed.*`x`"))


def test_a_leftover_gradient_may_go_even_if_it_was_printed():
    check(
        """
        online, target = nn.Linear(3, 1), nn.Linear(3, 1)
        optimizer = torch.optim.SGD(online.parameters(), lr=0.1)
        for _ in range(4):
            x = torch.randn(8, 3)
            optimizer.zero_grad()
            F.mse_loss(online(x), target(x)).backward()
            optimizer.step()
            print(target.weight.grad)
        """,
        ({"target(x)": "target(x).detach()"}, "verified"),
    )


@short_comparisons
def test_buffers_are_compared():
    text = edited(
        TRAINING, {"= nn.Linear(3, 4),": "= nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)),"}
    )
    again = {"    loss = ": "    body(x)\n    loss = "}
    for steps in ("range(12)", "range(10**9)"):
        check(
            edited(text, {"range(12)": steps}),
            (FIX, "verified.*buffers"),
            (FIX | again, "changed.*buffers of `body` differ"),
        )


def test_networks_inside_one_module_go_by_their_own_names():
    judgement = judged(
        edited(
            TRAINING,
            {
                "body, head = nn.Linear(3, 4), nn.Linear(4, 1)": "model = nn.ModuleDict("
                "dict(first=nn.Linear(3, 4), last=nn.Linear(4, 1)))",
                "[*body.parameters(), *head.parameters()], lr=0.1)": "model.first.parameters())\n"
                "other = torch.optim.SGD(model.last.parameters())",
                "body(x)": "model.first(x)",
                "head(": "model.last(",
                "optimizer.step()": "optimizer.step(); other.step(); other.zero_grad()",
            },
        ),
        FIX,
    )
    assert {one.network for one in judgement.comparisons} == {"model.first", "model.last"}


LBFGS = """
    net, x = nn.Linear(3, 1), torch.randn(8, 3)
    optimizer = torch.optim.LBFGS(net.parameters(), lr=0.5, max_iter=4)
    def closure():
        optimizer.zero_grad()
        hidden = net(x).tanh()
        hidden += 1
        loss = F.mse_loss(hidden, x[:, :1].sigmoid())
        loss.backward()
        return loss
    for _ in range(3):
        optimizer.step(closure)
"""
SCALED = {
    "for step": "scaler = torch.amp.GradScaler('cpu')\nfor step",
    "body(x).tanh()": "torch.autocast('cpu')(body)(x).float().tanh()",
    "loss.backward()": "scaler.scale(loss).backward()",
    "optimizer.step()": "scaler.step(optimizer); scaler.update()",
}
ACCUMULATED = {
    "range(12)": "range(10**9)",
    "    optimizer.zero_grad()\n": "",
    "optimizer.step()": "if step % 8 == 7: optimizer.step(); optimizer.zero_grad()",
}
WAYS_TO_TRAIN = {
    "LBFGS": LBFGS,
    "autocast and GradScaler": edited(TRAINING, SCALED),
    "accumulation over eight batches": edited(TRAINING, ACCUMULATED),
    "fused Adam": edited(TRAINING, {"SGD": "Adam", "lr=0.1": "lr=0.1, fused=True"}),
    "Nesterov, foreach": edited(
        TRAINING, {"0.1": "0.1, momentum=0.9, nesterov=True, foreach=True"}
    ),
    "float64": "torch.set_default_dtype(torch.float64)\n" + TRAINING,
    "bfloat16": "torch.set_default_dtype(torch.bfloat16)\n" + TRAINING,
    "a default device": "torch.set_default_device('cpu')\n" + TRAINING,
    "a lazy module": edited(TRAINING, {"nn.Linear(3, 4)": "nn.LazyLinear(4)"}),
    "wide layers": edited(
        TRAINING, {"(3, 4)": "(3, 30_000)", "(4, 1)": "(30_000, 1)", "0.1": "1e-6"}
    ),
    "sparse gradients": edited(
        TRAINING,
        {"nn.Linear(3, 4)": "nn.Embedding(8, 4, sparse=True)", "body(x)": "body(torch.arange(8))"},
    ),
    "complex weights": edited(
        TRAINING,
        {"(3, 4)": "(3, 4, dtype=torch.cfloat)", "body(x)": "body(x + 0j).real"},
    ),
    "torch.compile": edited(TRAINING, {"body(x)": "torch.compile(body)(x)"}),
    "a DataLoader with a worker": edited(
        TRAINING,
        {
            "step in range(12):\n    x = torch.randn(8, 3)": "x in torch.utils.data.DataLoader("
            "torch.randn(32, 3), 8, shuffle=True, num_workers=1):"
        },
    ),
}


@pytest.mark.parametrize("text", WAYS_TO_TRAIN.values(), ids=WAYS_TO_TRAIN)
@short_comparisons
def test_ways_to_train(text):
    check(text, (FIX, "verified"), ({"hidden += 1": "hidden = hidden + 1.25"}, "changed"))


def test_rounding_that_adam_magnifies_is_tolerated_but_a_small_change_is_not():
    """A bias before batch norm has a gradient of pure rounding error, and Adam steps along it."""
    check(
        """
        trunk = nn.Sequential(nn.Linear(5, 16), nn.BatchNorm1d(16), nn.GELU(), nn.Linear(16, 2))
        optimizer = torch.optim.Adam(trunk.parameters(), lr=0.01)
        for _ in range(10):
            x = torch.randn(32, 5)
            first, second = (trunk(x) - x[:, :2]).square().mean(0)
            optimizer.zero_grad()
            first.backward(); second.backward()
            optimizer.step()
        """,
        ({"first.backward(); second.backward()": "(first + second).backward()"}, "verified"),
        ({"first.backward(); second.backward()": "(first + 1.002 * second).backward()"}, "changed"),
    )


def test_torch_func_is_unchecked():
    text = edited(
        TRAINING, {"    hidden = body": "    torch.func.grad(torch.sum)(x)\n    hidden = body"}
    )
    assert re.match("unchecked.*`torch.func`", verdict_of(text, FIX))


def test_a_network_on_the_way_to_an_inputs_gradient_may_be_frozen():
    check(
        """
        net, x = nn.Linear(3, 3), torch.randn(3, requires_grad=True)
        score = net(x).sigmoid()
        score *= 2
        score.sum().backward()
        print(x.grad)
        """,
        ({"score *= 2": "score = 2 * score", "net(x)": "net.requires_grad_(False)(x)"}, "verified"),
    )


def test_losses_summed_under_autocast_agree_to_its_precision():
    once = "scale(loss).backward()"
    twice = once + "; scaler.scale(hidden.mean()).backward()"
    check(
        edited(TRAINING, FIX | SCALED | {once: twice}),
        ({twice: "scale(loss + hidden.mean()).backward()"}, "verified"),
        ({twice: once}, "changed"),
    )


ATTACK = """
    net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for _ in range(3):
        x, y = torch.randn(5, 4, requires_grad=True), torch.randint(3, (5,))
        for _ in range(3):
            (slope,) = torch.autograd.grad(F.cross_entropy(net(x), y), x)
            x += 0.1 * slope
        optimizer.zero_grad(); F.cross_entropy(net(x.detach()), y).backward(); optimizer.step()
"""


@pytest.mark.parametrize("trains", [True, False])
def test_an_input_that_is_moved_along_its_gradient(trains):
    write, anew = "x += 0.1 * slope", "verified" if trains else "changed"
    check(
        ATTACK if trains else ATTACK.replace("optimizer.zero_grad()", "# "),
        ({"x += ": "x.data += "}, "verified"),
        ({write: "x = (x + 0.1 * slope).detach().requires_grad_()"}, anew),
        ({write: "x = x + 0.1 * slope"}, anew),
        ({write: "x + 0.1 * slope"}, "masked"),
    )


def test_an_inner_loop_that_is_differentiated_through():
    check(
        """
        start = nn.Parameter(torch.randn(3))
        optimizer = torch.optim.SGD([start], lr=0.1)
        for _ in range(3):
            w = start.clone()
            for _ in range(2):
                (slope,) = torch.autograd.grad(w.sin().sum(), w, create_graph=True)
                w -= 0.5 * slope
            optimizer.zero_grad(); w.square().sum().backward(); optimizer.step()
        """,
        ({"w -= ": "w = w - "}, "verified"),
        ({"w -= ": "w.data -= "}, "masked.*no longer sees a write"),
    )


def test_one_step_after_the_loop_is_a_change_and_draws_the_same_random_numbers():
    text = edited(TRAINING, FIX | {"range(12)": "range(4)"})
    check(
        text,
        (
            {"    optimizer.zero_grad()\n": "", "    optimizer.step": "optimizer.step"},
            "changed(?!.*random)",
        ),
    )


def test_a_look_at_a_partial_sum_changes_nothing():
    summed = "sum(w.pow(n) for n in range(1, 4)).backward()"
    check(
        f"w = torch.tensor(2.0, requires_grad=True)\n{summed}\nprint(w.grad)",
        ({summed: "for n in range(1, 4): w.pow(n).backward(); print(w.grad)"}, "verified"),
        ({summed: "for n in range(1, 5): w.pow(n).backward(); print(w.grad)"}, "changed"),
    )
