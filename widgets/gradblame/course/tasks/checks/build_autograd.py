"""Checks the tasks of lesson 10, in which the learner builds autograd on NumPy.

An answer is one part of the engine. The other parts are the notebook's global variables.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from gradblame.course.tasks.comparing import Function, require, require_close
from gradblame.course.tasks.examples import (
    between,
    describe,
    examples,
    numbers,
    one_of,
    shuffled,
    tried,
)
from gradblame.course.tasks.task import NotYet

_PYTORCH = {
    **{name: getattr(torch, name) for name in ("add", "mul", "sin", "exp")},
    "Tensor": lambda values: torch.tensor(values, dtype=torch.float64, requires_grad=True),
    "total": torch.sum,
    "backward": torch.autograd.backward,
    "write": lambda tensor, value: tensor.detach().fill_(value),
    "row": lambda table, i: table[i],
}
# Short programs for the usual mistakes, each with its advice. They come before the generated ones.
_GRAPHS = {
    "a = sin(exp(x))": "",
    "a = mul(x, y)": "Each input gets its own entry of the list that the node returns.",
    "a = mul(x, x)": "A tensor that is used twice gets the sum of two gradients.",
    "s = sin(x); a = add(add(s, exp(x)), s)": (
        "`add_backward` gives both inputs the same array, so add gradients out of place."
    ),
}
_ROWS = {
    "a = sin(row(table, 1))": "",
    "a = sin(table); write(row(table, 0), 1)": "A write to a row must count for its table.",
    "a = sin(row(table, 0)); write(table, 1)": "A write to a table must count for its rows.",
    "a = sin(row(table, 0)); write(row(table, 1), 1)": "The table must keep its own counter.",
}


def engine_chain_rule(sin_backward: Function, mul_backward: Function) -> str:
    for name, backward, inputs in [("sin", sin_backward, "x"), ("mul", mul_backward, "ab")]:
        for _ in examples():
            size = between(2, 4)
            made = {each: numbers(size, dtype=torch.float64) for each in ("grad", *inputs)}
            with tried(**made):
                grad, *values = made.values()
                _, want = torch.autograd.functional.vjp(_PYTORCH[name], tuple(values), grad)
                arrays = [each.numpy().copy() for each in made.values()]
                got = backward(*arrays)
                require(
                    isinstance(got, list | tuple) and len(got) == len(want),
                    f"`{name}_backward` should return a list, with one gradient for each input.",
                )
                advice = "Multiply `grad` by the operation's derivative."
                for each, mine, right in zip(inputs, got, want, strict=True):
                    _require_equal(
                        mine, right, f"In `{name}_backward`, `{each}`'s gradient", advice
                    )
                require(
                    all(map(np.array_equal, arrays, made.values())),
                    f"`{name}_backward` writes to an argument, which other nodes may still need.",
                )
    return "Each function needs the incoming gradient, and some values from the forward pass."


def engine_saved_values(mul: Function) -> str:
    engine = _Engine(**mul.__globals__)
    with _builds_on(1):
        engine_chain_rule(engine.sin_backward, engine.mul_backward)
    for _ in examples():
        x, y, grad = numbers(3, between(2, 4), dtype=torch.float64)
        with _plain_saving(mul), tried(a=x, b=y, grad=grad):
            a, b = engine.Tensor(x.tolist()), engine.Tensor(y.tolist())
            output = mul(a, b)
            require(isinstance(output, engine.Tensor), "`mul` should return a `Tensor`.")
            _require_equal(output.values, x * y, "The output")
            require(output.node, "The output has no node, so the graph would end there.")
            tensors = all(isinstance(one.tensor, engine.Tensor) for one in output.node.saved)
            require(tensors, "Save the tensors themselves, not their `.values`.")
            inputs, saved = list(output.node.inputs), [one.unpack() for one in output.node.saved]
            require(inputs in ([a, b], [b, a]), "The node's inputs should be `a` and `b`.")
            require(len(saved) == 2, "`mul_backward` needs two values. Save their tensors.")
            parts = output.node.backward(grad.numpy().copy(), *saved)
            _, want = torch.autograd.functional.vjp(torch.mul, (x, y), grad)
            for name, tensor, right in zip("ab", (a, b), want, strict=True):
                advice = "Are the tensors saved in the order of the inputs?"
                _require_equal(parts[inputs.index(tensor)], right, f"`{name}`'s gradient", advice)
                shared = any(np.shares_memory(each, tensor.values) for each in saved)
                require(shared, "Save the tensors themselves, not copies.")
    return "The node holds both inputs, without copying them."


def engine_backward(backward: Function) -> str:
    with _builds_on(2):
        engine_saved_values(_Engine(**backward.__globals__).mul)
    with _plain_saving(backward) as unpacked:
        _require_like_pytorch(backward, _GRAPHS, ["x", "y"])
    require(
        unpacked,
        "The gradients are right. But read each saved value with `unpack()`: task 5 puts the "
        "version check there.",
    )
    return "You now have a working autograd."


def engine_wrong_gradient(overwrite_one: Function) -> str:
    engine = _Engine(**overwrite_one.__globals__)
    with _builds_on(3):
        engine_backward(engine.backward)
    program = "x = Tensor([0.0, 1.0]); a = add(x, x); b = exp(a); c = add(b, x); loss = total(c)"
    right = _run(_PYTORCH, [program, "backward(loss)"])["x"].grad.numpy()
    with _plain_saving(overwrite_one):
        parts = vars(engine) | {"overwrite_one": overwrite_one}
        steps = [program, "memory = b.values", "overwrite_one(x, a, b, c)", "backward(loss)"]
        got = _run(parts, steps)
    require(
        not np.allclose(got["x"].grad, right),
        "The gradient is still right. Which of the four tensors does `backward` read?",
    )
    changed = not np.allclose(got["b"].values, np.exp([0.0, 2.0]))
    require(changed, "The gradient is wrong, but not because of a write to a saved tensor.")
    is_write = got["b"].values is got["memory"]
    require(is_write, "That gives the tensor a new array. A write changes the array that it has.")
    return (
        f"The gradient should be `{right.round(2).tolist()}`. With no version check, your engine "
        f"gives `{got['x'].grad.round(2).tolist()}`, and no error. `exp` saved `b`."
    )


def engine_version_counter(write: Function) -> str:
    # This cell replaces parts that the earlier tasks use, so it is checked alone first.
    engine = _Engine(**write.__globals__)
    x, other = engine.Tensor([1.0, 2.0]), engine.Tensor([1.0, 2.0])
    memory = x.values
    for version in (1, 2):
        saved = engine.Saved(x)
        write(other, 0.0)
        require(
            not _raises(saved.unpack),
            "Nothing wrote to the tensor after it was saved, but `unpack` raises an error. "
            "It should compare two numbers: the version then, and the version now.",
        )
        require(saved.unpack() is not None, "`unpack` returns nothing. Return the values.")
        _require_equal(saved.unpack(), x.values, "The result of `unpack`")
        write(x, 5.0)
        _require_equal(memory, [5.0, 5.0], "After `write(x, 5.0)`, the array of `x`")
        require(x.counter.version == version, "Each `write` should add 1 to the tensor's version.")
        require(
            _raises(saved.unpack),
            "A saved tensor was overwritten, and `unpack` raises no `RuntimeError`.",
        )
    with _builds_on(3):
        engine_backward(engine.backward)
    _require_like_pytorch(write, {}, ["x", "y"], written=["x", "y"])
    return "The wrong gradient has become an error. This is PyTorch's in-place error."


def engine_views(row: Function) -> str:
    engine = _Engine(**row.__globals__)
    with _builds_on(5):
        engine_version_counter(engine.write)
    table = engine.Tensor([[1.0], [2.0]])
    shared = np.shares_memory(row(table, 0).values, table.values)
    require(shared, "A write to the row should change the table too, so do not copy it.")
    rows = ["row(table, 0)", "row(table, 1)"]
    _require_like_pytorch(row, _ROWS, rows, written=["table", *rows])
    return "A table and all its rows now share one block of memory and one counter."


class _Engine(SimpleNamespace):
    """The notebook's variables."""

    def __getattr__(self, name: str) -> Any:
        raise NotYet(f"`{name}` is not defined. Run the cells above this one.")


class _EarlierTask(NotYet):
    """Says which earlier task fails, and why."""


@contextmanager
def _builds_on(task: int) -> Iterator[None]:
    try:
        yield
    except _EarlierTask:
        raise
    except Exception as error:
        why = str(error) if isinstance(error, NotYet) else "It raises the error below."
        raise _EarlierTask(
            f"This task builds on task {task}, which does not pass now. {why} If it passed before, "
            f"another cell has replaced a part of it: run the cell of task {task} again."
        ) from error


@contextmanager
def _plain_saving(part: Function) -> Iterator[list[object]]:
    """Use the lesson's first `Saved`, so that a mistake in task 5 fails no earlier task.

    Yields the list of the tensors that are unpacked.
    """
    unpacked: list[object] = []

    class Saved:
        def __init__(self, tensor: Any) -> None:
            self.tensor = tensor

        def unpack(self) -> Any:
            unpacked.append(self.tensor)
            return self.tensor.values

    own, part.__globals__["Saved"] = _Engine(**part.__globals__).Saved, Saved
    try:
        yield unpacked
    finally:
        part.__globals__["Saved"] = own


def _require_like_pytorch(
    part: Function, programs: dict[str, str], inputs: list[str], written: Sequence[str] = ()
) -> None:
    """Run `programs` and generated ones. Both engines must raise, or give the same gradients."""
    shapes = {"table": (2, 2)} if "table" in written else {"x": (2,), "y": (2,)}
    for _ in examples():
        start = [f"{n} = Tensor({describe(numbers(*shape) / 2)})" for n, shape in shapes.items()]
        for program, advice in [*programs.items(), (_generated(inputs, written), "")]:
            lines = [*start, *program.split("; ")]
            with tried(*lines, "backward(total(a))"):
                mine, theirs = _run(part.__globals__, lines), _run(_PYTORCH, lines)
                if _raises(_finish, theirs):
                    problem = f"PyTorch raises its error here, and your engine does not. {advice}"
                    require(_raises(_finish, mine), problem.strip())
                    continue
                _finish(mine)
                for name in shapes:
                    got, want = mine[name].grad, theirs[name].grad
                    want = torch.zeros(shapes[name]) if want is None else want
                    require(
                        np.any(got) or not want.any(), f"No gradient reaches `{name}`. {advice}"
                    )
                    _require_equal(got, want, f"The gradient of `{name}`", advice)


def _generated(inputs: list[str], written: Sequence[str]) -> str:
    """Return a program that ends in `a`. One `exp` and one `mul` keep its values small."""
    lines, made = [], list[str]()
    for name, operation in zip("edcba", shuffled(["add", "add", "mul", "sin", "exp"]), strict=True):
        operands = [one_of(made[-1:] or inputs), one_of([*inputs, *made])]
        count = 2 if operation in ("add", "mul") else 1
        lines.append(f"{name} = {operation}({', '.join(shuffled(operands[:count]))})")
        made.append(name)
        if written and between(1, 4) == 1:
            lines.append(f"write({one_of([*written, *made])}, 0.5)")
    return "; ".join(lines)


def _run(engine: dict[str, Any], lines: Sequence[str]) -> dict[str, Any]:
    variables = dict(engine)
    exec("\n".join(lines), variables)
    return variables


def _finish(variables: dict[str, Any]) -> None:
    exec("backward(total(a))", variables)


def _raises(function: Function, *arguments: object) -> bool:
    try:
        function(*arguments)
    except RuntimeError:
        return True
    return False


def _require_equal(got: Any, want: Any, what: str, advice: str = "") -> None:
    require(got is not None and got is not ..., f"{what} is missing.")
    got, want = (torch.tensor(np.asarray(each, dtype=float)) for each in (got, want))
    require_close(got, want, what, advice)
