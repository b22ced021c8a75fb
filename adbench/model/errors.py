"""The one error that users are meant to see."""


class UserError(Exception):
    """Wrong usage, configuration or input. The message is one line: the cause, then the fix."""
