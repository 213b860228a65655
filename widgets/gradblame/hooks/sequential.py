"""Runs an `nn.Sequential` of torch's own layers with the mode off, under light watching.

On a small network, passing through the mode costs more than the layers do. These layers write to
nothing, so it is enough to know which nodes each one made.
"""

from __future__ import annotations

from typing import Any

from gradblame.hooks import private
from gradblame.hooks.calls import Call
from gradblame.hooks.hub import Hub
from gradblame.hooks.op_table import PLAIN_LAYERS


def forward(hub: Hub, call: Call) -> Any:
    phase, next_sequence = hub.phase, private.next_sequence
    needs_mode = phase.deep or phase.backward_depth or hub.observer_mode is None
    if needs_mode or call.kwargs or len(call.args) != 2:
        return call.run()
    layers = private.plain_layers(call.args[0], PLAIN_LAYERS)
    if not layers:
        return call.run()
    ends = [next_sequence()]

    def run_layers() -> Any:
        value = call.args[1]
        for layer in layers:
            value = layer.forward(value)
            ends.append(next_sequence())
        return value

    try:
        result = hub.unobserved(call, run_layers)
    except RuntimeError as error:
        if not any(listener.recognises(error) for listener in hub.listeners):
            raise
        ends.clear()
    if not ends:
        return call.run()  # it fails again, and this time the mode sees where
    if ends[-1] != ends[0]:
        for listener in hub.listeners:
            listener.after_layers(layers, ends, call.caller)
    return result
