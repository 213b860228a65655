"""Checks against PyTorch what the lessons say and no cell of theirs shows."""

import weakref

import pytest
import torch
from torch import nn


def test_forty_adamw_steps_give_version_81():
    layer = nn.Linear(2, 1)
    optimizer = torch.optim.AdamW(layer.parameters())
    layer(torch.ones(2)).backward()
    for _ in range(40):
        optimizer.step()
    assert layer.weight._version == 81


@pytest.mark.parametrize("input_needs_gradient", [False, True])
def test_a_linear_layer_saves_its_weight_only_for_its_inputs_gradient(input_needs_gradient):
    output = nn.Linear(3, 2)(torch.ones(4, 3, requires_grad=input_needs_gradient))
    assert (output.grad_fn._saved_mat2 is not None) == input_needs_gradient


def test_a_view_is_called_as_strided_once_its_memory_is_written():
    base = torch.ones(2, 3, requires_grad=True) * 1
    view = base.t()
    assert view.grad_fn.name() == "TBackward0"
    base += 1
    assert view.grad_fn.name() == "AsStridedBackward0"


def test_the_refused_gradient_of_a_filled_sequence_would_have_been_right():
    layer = nn.Linear(4, 4)

    def gradient(read):
        h = torch.ones(3, 4)
        for t in range(2):
            h[t + 1] = layer(read(h[t]))
        return torch.autograd.grad(h.sum(), layer.weight)[0]

    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        gradient(lambda row: row)
    # These hooks keep the same memory, and turn the version check off.
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.data, lambda saved: saved):
        unchecked = gradient(lambda row: row)
    assert torch.equal(unchecked, gradient(torch.clone))


@pytest.mark.parametrize(("activation", "kept"), [(nn.ReLU(), False), (nn.LeakyReLU(), True)])
def test_relu_frees_its_input_and_leaky_relu_keeps_it(activation, kept):
    between = nn.Linear(3, 3)(torch.ones(2, 3))
    memory = weakref.ref(between.untyped_storage())
    output = activation(between)
    del between
    assert output.grad_fn is not None
    assert (memory() is not None) == kept


@pytest.mark.parametrize(
    "make_views", [lambda h: h.chunk(2), lambda h: h.split(1), torch.unbind, list]
)
def test_views_that_are_made_together_may_not_be_written(make_views):
    first, _ = make_views(torch.ones(2, 2, requires_grad=True) * 1)
    with pytest.raises(RuntimeError, match="returns multiple views"):
        first.zero_()
