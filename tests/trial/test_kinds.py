"""The reference for each kind of fault, and for the less usual ways to train."""

import re

import pytest

from gradblame.trial import Judge
from support.trials import FIX, PATIENT, TRAINING, edited, judged, program, verdict_of


def check(text, *expectations):
    """Each expectation is an edit, and a pattern for the start of "verdict: reason"."""
    judge = Judge(program(text), PATIENT)
    for changes, pattern in expectations:
        judgement = judge.judge(program(edited(text, changes)))
        said = f"{judgement.verdict}: {judgement.reason}"
        assert re.match(pattern, said), f"{changes}\n{said}"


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


def test_a_leaf_whose_gradient_nobody_uses_may_stop_requiring_it():
    check(
        """
        net = nn.Linear(2, 1)
        x = torch.zeros(2, requires_grad=True)
        x[0] = 3.0
        net(x).sum().backward()
        """,
        ({", requires_grad=True": ""}, "verified"),
        ({"x[0] = 3.0": "x.data[0] = 3.0"}, "verified"),
        ({"x[0] = 3.0": "x[0].add(3.0)"}, "masked"),
    )


def test_a_lost_write_shows_in_the_loss_even_where_the_gradient_is_the_same():
    check(
        """
        x = torch.zeros(2, requires_grad=True)
        x += 1
        (2 * x).sum().backward()
        """,
        ({"x += 1": "x = x + 1"}, "verified"),
        ({"x += 1": "x + 1"}, "masked.*which is 0 instead of 4"),
    )


def test_no_grad_is_wrong_where_the_value_carries_gradient_by_more_paths_than_one():
    check(
        """
        w = torch.randn(2, requires_grad=True)
        table = torch.zeros(2, 2, requires_grad=True)
        table[0] = w.exp()
        (table.square().sum() + w.sum()).backward()
        """,
        ({"2, 2, requires_grad=True": "2, 2"}, "verified"),
        ({"table[0] =": "with torch.no_grad(): table[0] ="}, "masked.*no longer sees the write"),
        ({"table[0] = w.exp()": "table.data[0] = w.exp()"}, "masked"),
    )


def test_no_grad_is_right_to_initialise_a_tensor_that_is_then_trained():
    check(
        """
        encoder = nn.Linear(3, 2)
        code = torch.zeros(2, requires_grad=True)
        code[:] = encoder(torch.randn(3))
        optimizer = torch.optim.SGD([code], lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            code.square().sum().backward()
            optimizer.step()
        """,
        ({"code[:] =": "with torch.no_grad(): code[:] ="}, "verified"),
    )


def test_a_target_network_that_is_no_longer_moved_is_masked():
    write = "old.lerp_(new, 0.5)"
    check(
        f"""
        online, target = nn.Linear(3, 1), nn.Linear(3, 1)
        optimizer = torch.optim.SGD(online.parameters(), lr=0.1)
        for _ in range(4):
            x = torch.randn(8, 3)
            optimizer.zero_grad()
            F.mse_loss(online(x), target(x).detach()).backward()
            optimizer.step()
            for old, new in zip(target.parameters(), online.parameters()):
                {write}
        """,
        ({write: "old.data.lerp_(new.data, 0.5)"}, "verified.*`online` and `target`"),
        ({write: "old = old.lerp(new, 0.5)"}, "masked.*`target` is never updated"),
        ({write: "old.data.lerp_(new.data, 0.4)"}, "(changed|masked)"),
    )


def test_weight_clipping_that_is_lost_is_masked():
    text = edited(TRAINING, FIX) + "    head.weight.clamp_(-0.1, 0.1)\n"
    check(
        text,
        ({"weight.clamp_": "weight.data.clamp_"}, "verified"),
        ({"weight.clamp_": "weight.clamp"}, "masked"),
    )


def test_a_parameter_that_was_never_meant_to_be_written():
    check(
        """
        net, start = nn.Linear(2, 2), nn.Parameter(torch.ones(2))
        optimizer = torch.optim.SGD([start, *net.parameters()], lr=0.1)
        for _ in range(3):
            state = start
            state += net(torch.randn(2))
            optimizer.zero_grad()
            state.square().sum().backward()
            optimizer.step()
        """,
        ({"state += ": "state = state + "}, "(verified|changed)"),
        ({"state += ": "with torch.no_grad(): state += "}, "masked"),
    )


def test_a_write_to_a_custom_functions_view_keeps_that_functions_backward():
    check(
        """
        class Reverse(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x.view_as(x)

            @staticmethod
            def backward(ctx, gradient):
                return -gradient

        w = torch.randn(3, requires_grad=True)
        y = Reverse.apply(2 * w)
        y.mul_(3)
        y.sin().sum().backward()
        """,
        ({"y.mul_(3)": "y = y * 3"}, "verified"),
        ({"Reverse.apply(2 * w)": "2 * w"}, "changed.*differs by 200%"),
        ({"y.mul_(3)": "y.data.mul_(3)"}, "masked"),
    )


def test_a_cut_is_mended_only_by_a_gradient():
    cut = edited(TRAINING, {"hidden += 1": "hidden = hidden.detach()"})
    check(
        cut,
        ({"hidden.detach()": "hidden"}, "changed.*`body` now gets a gradient"),
        ({"hidden.detach()": "hidden.detach()  # gradblame: ignore[cut-graph]"}, "masked"),
        ({"hidden.detach()": "hidden.detach().requires_grad_()"}, "masked"),
    )


def test_a_cut_loss_is_not_mended_by_dropping_its_backward():
    cut = edited(TRAINING, FIX | {"loss.backward": "loss.detach().backward"})
    check(cut, ({".detach()": ""}, "changed"), ({"loss.detach().backward()": "pass"}, "masked"))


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


def test_a_stray_gradient_that_is_only_hushed_is_masked():
    twice = edited(TRAINING, FIX | {"optimizer.zero_grad()": "pass"})
    check(
        twice,
        ({"pass": "optimizer.zero_grad()"}, "changed.*stray gradient"),
        ({"backward()": "backward()  # gradblame: ignore[stray-gradient]"}, "masked"),
    )


def test_truncated_backpropagation_is_a_change():
    check(
        """
        cell = nn.RNNCell(2, 3)
        optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
        state = torch.zeros(3)
        for _ in range(4):
            state = cell(torch.randn(2), state)
            optimizer.zero_grad()
            state.sum().backward()
            optimizer.step()
        """,
        ({"2), state)": "2), state.detach())"}, "changed.*at step 2.*another path"),
        ({"backward()": "backward(retain_graph=True)"}, "failing"),
    )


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
    "randn(8, 3)": "randn(8, 3); [x + 1 for _ in range(1000)]",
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


def test_a_second_fault_is_reported_for_the_next_fix():
    text = edited(TRAINING, {"    loss = F": "    hidden = hidden.exp().mul_(0.1)\n    loss = F"})
    judgement = judged(text, FIX)
    assert judgement.verdict == "failing"
    assert [finding.blame.line for finding in judgement.diagnosis.findings] == [7]
    assert judged(text, FIX | {"mul_": "mul"}).verdict == "verified"
