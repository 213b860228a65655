"""The reference for cuts, stray gradients and freed graphs."""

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
        ({"2), state)": "2), state.detach())"}, "changed.*at step 2.*another path"),
        ({"backward()": "backward(retain_graph=True)"}, "failing"),
    )


def test_a_second_fault_is_reported_for_the_next_fix():
    text = edited(TRAINING, {"    loss = F": "    hidden = hidden.exp().mul_(0.1)\n    loss = F"})
    judgement = judged(text, FIX)
    assert judgement.verdict == "failing"
    assert [finding.blame.line for finding in judgement.diagnosis.findings] == [7]
    assert judged(text, FIX | {"mul_": "mul"}).verdict == "verified"
