"""The reference where PyTorch refused a write, and writes that an edit moves or loses."""

import pytest

from support.trials import FIX, TRAINING, check, edited, judged, short_comparisons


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
        ({write: "old.data.lerp_(new.data, 0.4)"}, "changed.*update of `target` differs by 20%"),
    )


@pytest.mark.parametrize(("write", "noted"), [("w.square_()", True), ("w.add_(1)", False)])
def test_a_parameters_write_is_an_update_and_a_note_says_what_that_leaves_out(write, noted):
    text = f"w = nn.Parameter(torch.ones(2))\n{write}\nw.sum().backward()"
    judgement = judged(text, {write: f"with torch.no_grad(): {write}"})
    assert judgement.verdict == "verified"
    assert ("change of `w` itself, so its derivative is not" in judgement.notes[0]) == noted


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
        ({"state += ": "state = state + "}, "changed"),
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


BY_HAND = """
    w, x = torch.randn(3, requires_grad=True), torch.randn(8, 3)
    for _ in range(4):
        w.grad = None
        (x @ w).square().mean().backward()
        w -= 0.1 * w.grad
"""
UPDATE, ANEW = "w -= 0.1 * w.grad", "w = (w - 0.1 * w.grad).detach().requires_grad_()"


def test_an_update_may_make_a_new_leaf_each_time():
    check(
        BY_HAND,
        ({UPDATE: ANEW}, "verified.*updates of `w`"),
        ({UPDATE: ANEW.replace("0.1", "0.2")}, "changed.*update of `w` differs by 100%"),
        ({UPDATE: "w - 0.1 * w.grad"}, "masked"),
        ({UPDATE: "w = w.detach().requires_grad_()"}, "masked"),
    )
    check(edited(BY_HAND, {UPDATE: ANEW}), ({ANEW: "w.data -= 0.1 * w.grad"}, "verified"))


def test_a_cut_that_leaves_no_gradient_to_read():
    check(
        edited(BY_HAND, {"x @ w": "x @ w.detach()", "w -= ": "w.data -= "}),
        ({"w.detach()": "w"}, "changed"),
        ({"(x @ w.detach()).square().mean().backward()": "continue"}, "masked"),
    )


def test_the_leaf_that_a_cut_made_may_go():
    check(
        """
        w = torch.randn(3, requires_grad=True)
        parts = torch.tensor([w.sum(), w.prod()], requires_grad=True)
        parts.sum().backward()
        """,
        (
            {"tensor([w.sum(), w.prod()], requires_grad=True)": "stack([w.sum(), w.prod()])"},
            "changed",
        ),
    )


def test_ending_an_accidental_write_to_an_input_is_not_losing_it():
    check(
        """
        net, x = nn.Linear(3, 3), torch.randn(3, requires_grad=True)
        out = x
        out += 1
        F.mse_loss(net(out), x).backward()
        """,
        ({"out += 1": "out = out + 1"}, "changed"),
        ({"out += 1": "out + 1"}, "masked.*no longer reach the loss"),
    )


@pytest.mark.parametrize("step", ["", "torch.optim.SGD([w], lr=1.5).step()"])
def test_a_write_may_move_to_after_the_backward_call(step):
    write, backward = "w.data.clamp_(-1, 1)", "loss.backward()"
    check(
        f"""
        w = torch.tensor([3.0, -2.0], requires_grad=True)
        for _ in range(3):
            w.grad = None
            loss = w.square().sum()
            {write}; {backward}
            {step}
        """,
        ({f"{write}; {backward}": f"{backward}; {write}"}, "verified"),
        ({f"{write}; {backward}": f"{backward}; w.data.clamp_(-1, 0.5)"}, "changed"),
    )


def test_a_match_says_that_a_hidden_write_stays_out_of_the_gradient():
    write = "hidden.data.mul_(2)"
    check(
        edited(TRAINING, {"hidden += 1": write}),
        ({write: f"hidden = hidden.clone(); {write}"}, "verified.*leaves out the write"),
        ({write: "hidden = 2 * hidden"}, "changed"),
    )
    write = "head.weight.data.mul_(0.5)"
    check(
        edited(TRAINING, FIX | {"loss.backward()": f"{write}; loss.backward()"}),
        ({f"{write}; loss.backward()": f"loss.backward(); {write}"}, "verified.*true ones"),
    )


@pytest.mark.parametrize("steps", ["range(4)", "range(10**9)"])
@short_comparisons
def test_weights_swapped_in_for_one_pass_may_be_restored_at_any_time_before_the_step(steps):
    restore, backward = "head.weight.data.copy_(kept)", "loss.backward()"
    swap = "kept = head.weight.data.clone(); head.weight.data.sign_(); loss = F"
    early = f"{restore}; {backward}"
    check(
        edited(TRAINING, FIX | {"range(12)": steps, "loss = F": swap, backward: early}),
        ({early: f"{backward}; {restore}"}, "verified"),
        ({early: backward}, "changed"),
    )
