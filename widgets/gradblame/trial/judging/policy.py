"""What the findings of the unedited program, all of them together, ask of a reference and a fix."""

from __future__ import annotations

from gradblame.kinds import spec_of
from gradblame.model.diagnosis import Diagnosis
from gradblame.model.graph import VALUES_CHANGED
from gradblame.model.judgement import DifferenceType
from gradblame.trial.judging.old_graph import GraphAges, writes_to_weights
from gradblame.trial.outcome import Outcome


class Policy:
    """Each attribute holds if it holds for any finding. `Judging` explains most of them."""

    def __init__(self, control: Outcome) -> None:
        self.findings, self.raised = control.findings, control.is_autograd_error
        self._kinds = [spec_of(one.kind).judging for one in self.findings]
        self.causes = [spec_of(one.kind).cause(one.cause) for one in self.findings]
        pairs = list(zip(self.findings, self._kinds, strict=True))
        self.keeps_checkpoints = any(kind.keeps_checkpoints for kind in self._kinds)
        self.plain_inference = any(kind.plain_inference for kind in self._kinds)
        self.may_lack_reference = any(kind.may_lack_reference for kind in self._kinds)
        self.turns_non_finite = any(kind.turns_non_finite for kind in self._kinds)
        self.cuts = [one for one, kind in pairs if kind.adds_gradient]
        self.may_skip_cuts = all(
            not one.cause or spec_of(one.kind).cause(one.cause).is_skippable for one in self.cuts
        )
        self.untrained = [one for one, kind in pairs if kind.adds_update]
        self.holders = [name for one in self.findings for name in one.holders]
        self.expected: dict[DifferenceType, str] = {
            kind.expects: kind.expected_change for _, kind in reversed(pairs) if kind.expects
        }
        """Each type of difference that a right fix makes, with a clause that says why."""
        self.withholds_gradient = any(kind.withholds_gradient for kind in self._kinds)
        self.lacks_a_graph = any(cause.lacks_a_graph for cause in self.causes)
        self.draws_weights = any(cause.draws_weights for cause in self.causes)
        graphs = control.diagnosis.graphs if control.diagnosis else ()
        drawn = [(one, None if one.graph is None else graphs[one.graph]) for one in self.findings]
        calls = (graph.backwards[-1] for _, graph in drawn if graph and graph.backwards)
        self.iteration = next((call.iteration for call in calls), 0)
        """The one in which the first fault was met."""
        self.carries_a_graph = any(one.carrier for one in self.findings)
        self.carries_a_target = any(GraphAges(*pair).old_part_is_a_target for pair in drawn)
        self.may_use_old_weights = (
            any(kind.reuses_values for kind in self._kinds)
            or any(cause.is_weight_update for cause in self.causes)
            or any(writes_to_weights(*pair) for pair in drawn)
        )
        faults = [finding.after_backwards for finding in self.findings]
        if self.raised:
            faults.append(max(len(control.trace.passes) - 1, 0))
        self.fault = max(faults, default=None)
        """How many backward calls end before the last fault. None if there is no fault."""
        self.hides_a_write = self._hides_a_write(control.diagnosis)

    def masked_by(self, edited: Diagnosis | None) -> str:
        reasons = (kind.masked_by(edited) for kind in self._kinds) if edited else ()
        return next(filter(None, reasons), "")

    def _hides_a_write(self, diagnosis: Diagnosis | None) -> bool:
        """Whether a computed tensor is written out of autograd's sight, as by `y.data.mul_(2)`.

        Such a write has a derivative, which the reference lacks too.
        """
        graphs = diagnosis.graphs if diagnosis else ()
        return any(
            saved.state == VALUES_CHANGED and saved.tensor.requires_grad and not saved.tensor.leaf
            for finding, cause in zip(self.findings, self.causes, strict=True)
            if cause.hides_write and finding.graph is not None
            for node in graphs[finding.graph].nodes
            for saved in node.saved
            if saved.tensor and saved.tensor.view_of is None  # a weight's transpose is not computed
        )
