"""Short names for values, under which journals, builds and traces are filed."""

import hashlib


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
