"""The exceptions by which a case fails or a budget ends."""

from adbench.model.reasons import Reason
from adbench.model.redaction import redacted

_SKIPS = {
    *(Reason.SKIPPED, Reason.UNAFFECTED, Reason.NOT_REACHED),
    *(Reason.NOT_INSTALLED, Reason.REFUSED, Reason.UNREPEATABLE),
    *(Reason.NOT_ESTIMATED, Reason.NO_SHAPE_RULE, Reason.UNKNOWN_VALUES),
}


class Failure(Exception):
    """A case has no figure. The message says why, in one line that is safe to publish."""

    def __init__(self, message: str = "", code: Reason = Reason.CHECK) -> None:
        super().__init__(redacted(message or code.text))
        self.code = code
        self.worker: object = None  # in which it happened

    @property
    def status(self) -> str:
        return "skipped" if self.code in _SKIPS else "failed"


class OutOfTime(Exception):
    """The budget has ended."""
