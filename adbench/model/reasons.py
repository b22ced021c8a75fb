"""Why a figure is missing, or a row has no verdict. Code tests these, never their wording."""

from enum import StrEnum
from typing import Any


class Reason(StrEnum):
    """The values are stored in files, so they never change."""

    # The case did not run, as its author or the user intended.
    SKIPPED = "skipped"
    LACKING = "lacking"  # the suite asks for something that this version does not have
    REMOVED = "removed"
    UNAFFECTED = "unaffected"
    NOT_SELECTED = "not_selected"
    NO_PREVIOUS = "no_previous"
    NO_CURRENT = "no_current"
    REFUSED = "refused"  # repeating this unit test, or a call from it, could harm the user
    UNREPEATABLE = "unrepeatable"  # a unit test passes only the first time in a process
    NOT_ESTIMATED = "not_estimated"  # only the memory of torch's eager operators can be
    # The case did not run, although it should have.
    NOT_REACHED = "not_reached"
    NOT_INSTALLED = "not_installed"
    NO_BASE = "no_base"
    PREVIOUS_NOT_MEASURED = "previous_not_measured"
    NO_SHAPE_RULE = "no_shape_rule"
    UNKNOWN_VALUES = "unknown_values"  # an estimate depends on values that were not computed
    NAMES_CUDA = "names_cuda"  # it must be estimated again, counting only what it puts there
    # The case failed.
    ERROR = "error"  # its code raised an exception
    CHECK = "check"  # adbench found that the figure would not be what its name says
    CRASHED = "crashed"  # the worker died, or broke a limit
    KILLED = "killed"
    TIMED_OUT = "timed_out"
    GPU_FULL = "gpu_full"
    # Both sides have a figure, but the two give no verdict.
    WORKLOAD_CHANGED = "workload_changed"
    METHOD_CHANGED = "method_changed"
    UNIT_CHANGED = "unit_changed"
    NO_SPREAD = "no_spread"
    TOO_FEW_PAIRS = "too_few_pairs"
    LOOP_NOT_RUN = "loop_not_run"
    LOOP_FAILED = "loop_failed"
    LOOP_UNDECIDED = "loop_undecided"
    TOO_BUSY = "too_busy"
    NO_GAIN = "no_gain"
    SIMILAR_PROGRAMS = "similar_programs"
    # Remarks on a figure that exists.
    INCOMPLETE_COUNT = "incomplete_count"
    CAUSE_UNKNOWN = "cause_unknown"
    DERIVED = "derived"
    TOO_SMALL = "too_small"  # a row from a unit test is slower, and passes the gate
    TRADE_OFF = "trade_off"  # likewise
    AT_LEAST = "at_least"  # the test was stopped at the time limit, which stands for its time

    @property
    def text(self) -> str:
        """Empty where each occurrence brings its own message."""
        return _WORDING.get(self, "")

    @property
    def is_intended(self) -> bool:
        """Whether a row may pass the gate without a comparison, for this reason."""
        return self in _INTENDED


_INTENDED = {
    *(Reason.SKIPPED, Reason.LACKING, Reason.REMOVED, Reason.UNAFFECTED),
    *(Reason.NOT_SELECTED, Reason.NO_PREVIOUS, Reason.NO_CURRENT),
    *(Reason.REFUSED, Reason.UNREPEATABLE, Reason.NOT_ESTIMATED),
}
_WORDING = {
    Reason.REMOVED: "only the base has this benchmark",
    Reason.UNAFFECTED: "the change does not reach it",
    Reason.NOT_ESTIMATED: "it uses torch.compile, whose memory cannot be estimated",
    Reason.NOT_SELECTED: "not selected in this run",
    Reason.NO_PREVIOUS: "no previous figure",
    Reason.NO_CURRENT: "not in the current run",
    Reason.NOT_REACHED: "not measured before the run was stopped or its budget ran out",
    Reason.PREVIOUS_NOT_MEASURED: "the case was not measured at the previous commit",
    Reason.KILLED: "the worker was killed (SIGKILL), most likely for running out of memory",
    Reason.WORKLOAD_CHANGED: "the workload or the timing method changed",
    Reason.METHOD_CHANGED: "the timing method changed",
    Reason.UNIT_CHANGED: "the unit or its direction changed",
    Reason.NO_SPREAD: "each side has a single value, so its noise is unknown",
    Reason.TOO_FEW_PAIRS: "too few samples for a confidence interval",
    Reason.LOOP_NOT_RUN: "the run ended before the check in an ordinary process",
    Reason.LOOP_FAILED: "the check in an ordinary process failed",
    Reason.LOOP_UNDECIDED: "ordinary processes did not rule out a slowdown of 1.5 times",
    Reason.TOO_BUSY: "it may have lost parallelism, which the machine was too busy to check",
    Reason.NO_GAIN: "the paired timing shows a gain that ordinary processes do not confirm",
    Reason.SIMILAR_PROGRAMS: "the programs differ too little for compiling to be timed: add --cold",
    Reason.CAUSE_UNKNOWN: "the cause was not found",
    Reason.AT_LEAST: "the test reached the time limit on the head, so the ratio is at least this",
    Reason.TOO_SMALL: "too small to matter",
    Reason.TRADE_OFF: "a trade-off",
    Reason.DERIVED: "it has no verdict of its own",
}
# Version 1 of comparisons and details, and journals up to version 3, hold only these sentences.
_STORED_SENTENCES = {
    "only the base has this benchmark": Reason.REMOVED,
    "no change reaches it": Reason.UNAFFECTED,
    "not measured before the run was stopped or its budget ran out": Reason.NOT_REACHED,
    "the worker was killed (SIGKILL)": Reason.KILLED,
    "the run ended before the second look": Reason.LOOP_NOT_RUN,
    "something that only a plain loop has": Reason.CAUSE_UNKNOWN,
    "these layers run on JAX through ": Reason.NOT_INSTALLED,
    "training on JAX needs optax": Reason.NOT_INSTALLED,
}


def add_codes(stored: Any) -> None:
    """Gives each figure in the JSON of one of those formats the `code` that its sentence means."""
    if not isinstance(stored, dict):
        return
    for inner in stored.values():
        add_codes(inner)
    status, text = stored.get("status"), stored.get("reason", "")
    if isinstance(status, str) and isinstance(text, str) and "code" not in stored:
        codes = [code for start, code in _STORED_SENTENCES.items() if text.startswith(start)]
        if status == "ok" and "incomplete: " in text:
            codes.append(Reason.INCOMPLETE_COUNT)
        if status == "skipped":
            codes.append(Reason.SKIPPED)
        if codes:
            stored["code"] = codes[0]
