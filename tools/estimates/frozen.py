"""Imported last by the fork server of `running.py`, to freeze its objects as adbench's own do."""

from adbench.worker import settings

settings.freeze()
