"""The driver: from contrasts to a comparison. It imports no framework, suite or project.

Every measuring command is `session.measure(contrasts)`. The `schedule` says from the `rows` which
jobs come next, one of the `tasks` does each, and the `journal` keeps what it found.
"""
