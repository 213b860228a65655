"""An RNN unrolled for 2,000 steps. One step overwrites the state that its tanh saved."""

import torch
from torch import nn

read, recur = nn.Linear(4, 16), nn.Linear(16, 16)
state = torch.zeros(8, 16)
for step, inputs in enumerate(torch.randn(2000, 8, 4)):
    state = torch.tanh(read(inputs) + recur(state))
    if step == 1199:
        state[0] = 0  # the fault
loss = state.square().mean()
loss.backward()
