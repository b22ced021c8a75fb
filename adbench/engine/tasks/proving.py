"""Proves a case right, and holds each of several implementations against the first."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from adbench.answers import comparison
from adbench.engine.job_context import JobContext
from adbench.engine.rows import Row
from adbench.model import names
from adbench.model.api import Preparation
from adbench.model.cases import CaseSpec
from adbench.model.failure import Failure
from adbench.model.records import Proof


def run(row: Row, place: JobContext) -> Proof:
    memo = place.memo(row.spec.head)
    how = Preparation(first=True, warm=False, answers=str(place.scratch) if row.case.first else "")
    try:
        with place.start(row.spec, how) as (side,):
            checked = side.worker.check(dict(memo))
    except Failure as failure:
        return Proof(row.name, failure.status, remarks=(str(failure),), code=failure.code)
    memo.update(checked.inspection.memo)
    unchecked = (f"not checked: {reason}" for reason in checked.unchecked)
    return Proof(
        row.name,
        "wrong" if checked.wrong else "unchecked" if checked.worst is None else "ok",
        checked.worst,
        (*unchecked, *checked.wrong, *side.prepared.caveats),
        checked.inspection.metrics,
        checked.gradients,
        next(iter(side.prepared.answers), None),
    )


def against_first(case: CaseSpec, cases: Sequence[CaseSpec], proofs: Mapping[str, Proof]) -> Proof:
    """The case's proof, once it has been compared with the first on a backend that has that."""
    name, proof = names.parse(case.name), proofs[case.name]
    if not name or case.first in ("", name.model) or not proof.answer:
        return proof
    wanted = name._replace(model=case.first, backend="")
    firsts = {
        other.framework: answer
        for other in reversed(cases)
        if (parsed := names.parse(other.name)) and parsed._replace(backend="") == wanted
        if (answer := proofs[other.name].answer)
    }
    status, has_weights = proof.status, any(w.is_parameter for w in proof.answer.weights.values())
    if not firsts:
        remark = f"not checked against {case.first}, which gave no answer here"
    elif case.framework not in firsts and has_weights:
        remark = f"not checked against {case.first}: frameworks draw different weights"
    else:
        first = firsts.get(case.framework) or next(iter(firsts.values()))
        rule = comparison.Rule(gradients_by_norm=True, same_model=False)
        if not (gap := comparison.difference(first, proof.answer, rule)):
            return proof
        status, remark = "wrong", f"against {case.first}, {gap}"
    return replace(proof, status=status, remarks=(*proof.remarks, remark))
