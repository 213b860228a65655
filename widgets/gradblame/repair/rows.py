"""The edits that are one operation at one place, as a table. Each row is a `Recipe`.

A kind names the families that apply to it. A row of that family applies if it lists the finding's
cause, or lists none. In a title, `{}` is the place's code, `{line}` its line, `{anchor}` and
`{value}` are the place's own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from gradblame.model.finding import Cause
from gradblame.repair import edit_operations as op
from gradblame.repair.cst.code import Node
from gradblame.repair.edit_operations import Operation, Spot
from gradblame.repair.fault import Fault
from gradblame.repair.places import of_nans as nans
from gradblame.repair.places import of_updates as updates
from gradblame.repair.places import of_values as values
from gradblame.repair.places import of_views as views
from gradblame.repair.places import of_writes as writes
from gradblame.repair.places.of_updates import calls_of
from gradblame.repair.proposal import SECOND_CHOICE, UNLIKELY, USUAL, Proposal, together


@dataclass(frozen=True)
class Recipe:
    """One row: an operation, and where it applies. `Proposal` explains the last four fields."""

    places: Callable[[Fault], Iterable[Spot]]
    operation: Operation
    title: str
    causes: tuple[Cause, ...] = ()
    doubt: int = USUAL
    keeps: bool = False
    shows_write: bool = False
    drawback: str = ""

    def __call__(self, fault: Fault) -> Iterator[Proposal]:
        applies = not self.causes or fault.finding.has_cause(*self.causes)
        for place in (one for one in (self.places(fault) if applies else ()) if one.nodes):
            yield together([self._at(fault, node, place) for node in place.nodes])

    def _at(self, fault: Fault, node: Node, place: Spot) -> Proposal:
        code, anchor = fault.code, place.anchor or node
        words = {"line": code.line(anchor), "anchor": code.quote(anchor), "value": place.value}
        return Proposal(
            self.title.format(code.quote(node), **words),
            self.operation(fault, node, place),
            self.doubt + place.doubt,
            self.keeps,
            place.is_shared,
            self.shows_write,
            place.difference,
            self.drawback or place.drawback,
        )


def _passing(
    places: Callable[[Fault], Iterable[Spot]],
    argument: str,
    causes: tuple[Cause, ...] = (),
    *,
    keeps: bool = False,
    instead_of: str = "",
    drawback: str = "",
) -> Recipe:
    """Return the row that passes an argument such as "retain_graph=True"."""
    name, _, value = argument.partition("=")
    title = "Pass `" + argument.replace("{", "{{").replace("}", "}}") + "` to {}"
    operation = op.set_argument(name, value, instead_of)
    return Recipe(places, operation, title, causes, keeps=keeps, drawback=drawback)


_CLONE, _COPY_FIRST = op.wrap("{}.clone()"), op.insert("{} = {}.clone()")
_OUT_OF_PLACE = "Make {} out of place"
_NOT_REENTRANT = 'gradient_checkpointing_kwargs={"use_reentrant": False}'
_RERUNS: tuple[Cause, ...] = ("function", "no_grad", "twice", "unused", "")
_FROZEN: tuple[Cause, ...] = ("frozen", "")

# fmt: off
ROWS: dict[str, tuple[Recipe, ...]] = {
    "out-of-place": (
        Recipe(writes.write, op.out_of_place, _OUT_OF_PLACE, keeps=True),
        Recipe(writes.hidden_write, op.out_of_place, _OUT_OF_PLACE, shows_write=True),
        Recipe(writes.write_to_own_variable, op.out_of_place, _OUT_OF_PLACE),
    ),
    "inplace-flag": (
        Recipe(writes.inplace_flags, op.drop_inplace, "Turn off `inplace` in {} at line {line}",
            keeps=True),
        Recipe(writes.writing_module,
            op.insert("for submodule in {}.modules():",
                      '\tif getattr(submodule, "inplace", False):',
                      "\t\tsubmodule.inplace = False"),
            "Turn off `inplace` in the modules of {}, from your own code",
            doubt=UNLIKELY, keeps=True),
    ),
    "clone-saved": (
        Recipe(writes.saved_results, _CLONE, "Hand on a copy of {}", keeps=True),
        Recipe(writes.saved_targets, op.insert("{} = {}.clone()", below=True),
            "Go on with a copy of {} after line {line}", keeps=True),
        Recipe(writes.saved_operands, _CLONE, "Let line {line} save a copy of {}", keeps=True),
    ),
    "clone-written": (
        Recipe(writes.handovers, op.wrap("{}.{value}()"), "Hand on a copy of {} at line {line}",
            keeps=True),
        Recipe(writes.written_variable, op.insert("{} = {}.{value}()"),
            "Copy {} before the write in line {line}", keeps=True),
        Recipe(writes.arguments_of_writer, _CLONE, "Pass {value} a copy of {}", keeps=True),
    ),
    "single-views": (
        Recipe(views.several_views, op.wrap("{value}"),
            "Take the views of {} one at a time, so that they can be written to",
            doubt=SECOND_CHOICE),
    ),
    "leave-inference": (
        Recipe(writes.inference_switches, op.wrap("{torch}.{value}"),
            "Use `no_grad` instead of `inference_mode` at line {line}"),
        Recipe(writes.refused_operands, _CLONE, "Give line {line} a copy of {}", ("saved",),
            SECOND_CHOICE),
        Recipe(writes.refused_variable, _COPY_FIRST, "Copy {} before line {line}",
            ("written", "requires-grad"), UNLIKELY),
    ),
    "detach": (Recipe(values.constants, op.detach, "Detach {} at line {line}"),),
    "empty-lists": (
        Recipe(values.filled_lists, op.insert("{}.clear()", below=True),
            "Empty {} after each update"),
    ),
    "own-shard": (
        Recipe(values.own_shard, op.insert("{value} = {}", below=True),
            "Put this rank's own {} back, as `{value}`", ("collective",)),
    ),
    "retain-graph": (_passing(updates.freeing_call, "retain_graph=True", keeps=True),),
    "create-graph": (
        _passing(updates.inner_gradient, "create_graph=True", instead_of="retain_graph"),
    ),
    "restrict-inputs": (
        Recipe(updates.inputs_of_inner_loss, op.detach,
            "Detach {} in the inner loss at line {line}", ("backward", "foreign")),
        Recipe(updates.leaking_call, op.set_argument("inputs", "{value}"),
            "Restrict {} to the parameters of {anchor}", doubt=SECOND_CHOICE),
    ),
    "library-setting": (
        _passing(calls_of("checkpoint", "checkpoint_sequential"), "use_reentrant=False", _RERUNS),
        _passing(calls_of("gradient_checkpointing_enable", "prepare_model_for_kbit_training"),
                 _NOT_REENTRANT, _RERUNS),
        _passing(calls_of("TrainingArguments", "Seq2SeqTrainingArguments", "SFTConfig",
                          having="gradient_checkpointing"), _NOT_REENTRANT, _RERUNS),
        _passing(calls_of("from_pretrained", on="PeftModel"), "is_trainable=True", _FROZEN),
        _passing(calls_of("load_adapter"), "is_trainable=True", _FROZEN),
        _passing(calls_of("LoraConfig", having="inference_mode"), "inference_mode=False", _FROZEN),
    ),
    "find-unused": (
        _passing(calls_of("DistributedDataParallel"), "find_unused_parameters=True",
                 ("unused", "frozen")),
    ),
    "skip-constant": (
        Recipe(updates.named_loss, op.enclose("if {}.requires_grad:"),
            "Go backward only if {} has a graph", ("constant",)),
    ),
    "keep-gradient": (
        Recipe(updates.early_clearing, op.delete, "Remove {} before {anchor}"),
        Recipe(updates.early_clearing, op.move_below, "Move {} below {anchor}"),
    ),
    "drop-graph": (
        Recipe(updates.kept_values, op.detach, "Keep {} without its graph at line {line}",
            keeps=True),
    ),
    "freeze": (
        Recipe(updates.idle_networks, op.wrap("{}.requires_grad_(False)"), "Freeze `{value}`",
            ("piles-up",), keeps=True),
    ),
    "retain-grad": (
        Recipe(updates.tensor_whose_grad_is_read, op.insert("{}.retain_grad()"),
            "Call `retain_grad()` on {} before {anchor}", ("non-leaf-read",)),
        Recipe(updates.new_variables, op.insert("{}.retain_grad()", below=True),
            "Call `retain_grad()` on {} where it is made", ("non-leaf-read",)),
    ),
    "finite-mask": (
        Recipe(nans.infinities, op.wrap("{value}"), "Use `{value}` instead of {} at line {line}",
            ("constant", "undefined", "input")),
        Recipe(nans.missing_labels, op.wrap("{}.nan_to_num()"),
            "Replace the NaN in {} before the arithmetic in line {line}"),
    ),
}
TEMPTING: dict[str, Recipe] = {
    "through-data": Recipe(
        writes.plain_target, op.wrap("{}.data"), "Write to {} through `.data`",
        drawback="`.data` turns off PyTorch's check, and hides the write from autograd."),
    "retain-against-step": _passing(
        updates.backward_before_step, "retain_graph=True",
        drawback="`retain_graph` keeps values from being freed, not from being overwritten."),
    "require-grad-on-loss": Recipe(
        updates.loss, op.wrap("{}.requires_grad_()"), "Call `requires_grad_()` on {}",
        drawback="That makes the loss a leaf of its own: no gradient reaches the network."),
    "scrub-gradient": Recipe(
        updates.optimizer_of_step,
        op.insert("for trained in {value}:",
                  "\ttrained.grad = None if trained.grad is None else "
                  "trained.grad.nan_to_num(0, 0, 0)"),
        "Replace the gradient's NaN by 0 before {anchor}",
        drawback="One NaN spreads to most of the gradient, so that step learns almost nothing."),
}
"""Wrong edits that are often advised. They are tried so that a verdict can show why they fail."""
# fmt: on
