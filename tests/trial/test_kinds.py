"""The reference for cuts, stray gradients and freed graphs."""

import pytest

from support.trials import FIX, TRAINING, check, edited, judged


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
        ({"2), state)": "2), state.detach())"}, "changed.*at step 2.*That is expected"),
        ({"backward()": "backward(retain_graph=True)"}, "failing"),
    )


def test_a_second_fault_is_reported_for_the_next_fix():
    text = edited(TRAINING, {"    loss = F": "    hidden = hidden.exp().mul_(0.1)\n    loss = F"})
    judgement = judged(text, FIX)
    assert judgement.verdict == "failing"
    assert [finding.blame.line for finding in judgement.diagnosis.findings] == [7]
    assert judged(text, FIX | {"mul_": "mul"}).verdict == "verified"


def test_retaining_a_value_from_before_the_step_is_masked():
    check(
        """
        log_scale = nn.Parameter(torch.zeros(1))
        optimizer = torch.optim.SGD([log_scale], lr=0.1)
        scale = log_scale.exp()
        for _ in range(3):
            optimizer.zero_grad()
            (scale * torch.randn(1)).square().backward()
            optimizer.step()
        """,
        ({"backward()": "backward(retain_graph=True)"}, "masked.*never sees it"),
        ({"(scale *": "(log_scale.exp() *"}, "changed"),
    )


def test_scaling_an_input_out_of_sight_changes_its_slope():
    check(
        """
        net = nn.Sequential(nn.Linear(1, 3), nn.Tanh())
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        def solution(x):
            x /= 4
            return net(x)
        points = torch.rand(5, 1, requires_grad=True)
        (slope,) = torch.autograd.grad(solution(points).sum(), points, create_graph=True)
        slope.square().sum().backward()
        optimizer.step()
        """,
        ({"x /= 4": "x = x / 4"}, "verified"),
        ({"x /= 4": "x.data /= 4"}, "changed"),
    )


def test_weights_adapted_for_one_pass_are_no_update():
    restore, backward = "net.load_state_dict(start)", "query.backward()"
    check(
        f"""
        net = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for _ in range(2):
            start = {{name: weight.clone() for name, weight in net.state_dict().items()}}
            (slope,) = torch.autograd.grad(net(torch.randn(2)), net[1].weight)
            net[1].weight.detach().sub_(0.1 * slope)
            query = net(torch.randn(2)).square()
            optimizer.zero_grad()
            {restore}; {backward}
            optimizer.step()
        """,
        ({f"{restore}; {backward}": f"{backward}; {restore}"}, "verified"),
    )


@pytest.mark.parametrize("trained", ["hyper.parameters()", "[*hyper.parameters(), layer.weight]"])
def test_a_parameter_that_only_held_a_cut_value_may_go(trained):
    write, use = "layer.weight.data = made", "layer(x)"
    check(
        f"""
        hyper, layer = nn.Linear(2, 6), nn.Linear(3, 2, bias=False)
        optimizer = torch.optim.SGD({trained}, lr=0.1)
        for _ in range(4):
            x, made = torch.randn(5, 3), hyper(torch.randn(2)).view(2, 3)
            {write}
            optimizer.zero_grad(); layer.zero_grad()
            {use}.square().mean().backward()
            optimizer.step()
        """,
        ({write: "pass", use: "F.linear(x, made)"}, "changed.*`hyper` now gets a gradient"),
        ({write: "pass"}, "masked"),
    )


def test_mending_a_cut_does_not_excuse_dropping_a_network():
    cut = edited(TRAINING, {"hidden += 1": "hidden = hidden.detach()"})
    check(cut, ({".detach()": "", "head(hidden)": "hidden[:, :1]"}, "masked.*`head`"))


def test_mending_a_cut_does_not_excuse_dropping_a_moving_average():
    average = "slow.weight.data.lerp_(head.weight.data, 0.1)"
    cut = edited(TRAINING, {"hidden += 1": "hidden = hidden.detach()"})
    check(
        f"slow = nn.Linear(4, 1)\n{cut}    {average}\n",
        ({".detach()": "", average: "pass"}, "masked.*`slow`"),
    )


ROOT = edited(TRAINING, {"hidden += 1": "hidden = (hidden.square() * (step != 2)).sqrt()"})
STEP, BACKWARD = "    optimizer.step()", "    loss.backward()"


def test_a_nan_must_be_removed_where_it_is_made():
    still = "masked.*backward still computes a NaN"
    each = "for p in [*body.parameters(), *head.parameters()]:"
    check(
        ROOT,
        (
            {"(step != 2))": "(step != 2) + 1e-30)"},
            "changed.*step 3. That is expected: before that, the two .* agree",
        ),
        ({STEP: f"    {each} p.grad.nan_to_num_(0, 0, 0)\n{STEP}"}, still),
        ({"for step": f"{each} p.register_hook(torch.nan_to_num)\nfor step"}, still),
        ({STEP: "    if body.bias.grad.isfinite().all(): optimizer.step()"}, still),
        ({"for step": "body.requires_grad_(False)\nfor step"}, "masked.*`body"),
        ({"range(12)": "range(2)"}, "masked"),
    )


def test_a_nan_loss_may_not_be_skipped():
    text = edited(TRAINING, FIX | {"x[:, :1])": "x[:, :1] / (step - 2) * (step - 2))"})
    check(
        text,
        ({" / (step - 2) * (step - 2)": ""}, "changed.*stays finite"),
        ({BACKWARD: f"    if loss.isnan(): continue\n{BACKWARD}"}, "masked.*loss is still NaN"),
    )


def test_an_untrained_parameter_must_be_updated():
    check(
        edited(TRAINING, FIX | {"*body.parameters(), ": "body.bias, "}),
        ({"body.bias, ": "*body.parameters(), "}, "changed.*`body.weight` now gets an update"),
        ({"for step": "body.weight.requires_grad_(False)\nfor step"}, "masked"),
    )


def test_inference_mode_is_no_grad_in_the_reference():
    made = "with torch.inference_mode(): x = torch.randn(8, 3)"
    check(
        edited(TRAINING, FIX | {"x = torch.randn(8, 3)": made}),
        ({"inference_mode": "no_grad"}, "verified"),
        ({"inference_mode": "no_grad", "randn": "rand"}, "changed"),
    )


def test_a_tensor_that_an_optimizer_refused_must_learn():
    check(
        """
        w, v = torch.ones(2, requires_grad=True), torch.ones(3, requires_grad=True) * 2
        optimizer = torch.optim.SGD([w, v], lr=0.1)
        (w.sum() * v.sum()).backward()
        optimizer.step()
        """,
        ({"True) * 2": "True)"}, "changed.*`w` and `v` now get a gradient and are updated"),
        ({"True) * 2": "True).detach()"}, "masked.*no gradient reaches `v`"),
    )


def test_a_loss_that_is_computed_once_and_retained_is_masked():
    text = """\
    table = torch.randn(3, requires_grad=True)
    loss = (table + 1).exp().sum()
    for _ in range(4):
        table.grad = None
        loss.backward()
        with torch.no_grad():
            table -= 0.1 * table.grad
    """
    check(text, ({"backward()": "backward(retain_graph=True)"}, "masked: .*reuses the result"))


@pytest.mark.parametrize(
    "table", ["F.linear(places, rates)", "places @ rates[:, None, :].sum(0).T"]
)
def test_retaining_a_table_from_a_view_of_an_updated_weight_is_masked(table):
    check(
        f"""
        rates, places = nn.Parameter(torch.rand(1, 2)), torch.randn(5, 2)
        optimizer = torch.optim.SGD([rates], lr=0.1)
        table = {table}
        for _ in range(4):
            optimizer.zero_grad()
            table.cos().sum().backward()
            optimizer.step()
        """,
        ({"backward()": "backward(retain_graph=True)"}, "masked: .*reuses the result"),
    )
