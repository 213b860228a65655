"""The weak map of tensors, when they die while it is in use."""

import gc

import torch

from gradblame.hooks.tensor_map import TensorMap


def test_the_garbage_collector_may_run_while_the_items_are_listed():
    known, kept, thresholds = TensorMap(), torch.ones(1), gc.get_threshold()
    known.set(kept, "kept")
    gc.disable()
    try:
        for _ in range(10_000):
            garbage = torch.ones(1)
            garbage.itself = garbage
            known.set(garbage, "garbage")
        gc.set_threshold(gc.get_count()[0] + 1000)
        gc.enable()
        values = [value for _, value in known.items()]
    finally:
        gc.set_threshold(*thresholds)
        gc.enable()
    assert values.count("kept") == 1


def test_a_new_tensor_at_an_old_address_has_no_value_and_the_living_keep_theirs():
    deaths = []
    known, kept = TensorMap(deaths.append), torch.ones(1)
    known.set(kept, "kept")
    for size in (3000, 10, 9000):
        tensors = [torch.ones(1) for _ in range(size)]
        assert not any(map(known.get, tensors))
        for index in range(size):
            known.set(tensors[index], "short")
        del tensors
    assert [value for _, value in known.items()] == ["kept"]
    assert deaths == ["short"] * 12_010
