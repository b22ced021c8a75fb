"""The driver: from row specs to a comparison. It imports no framework, suite or project.

Every measuring command is `session.measure(row specs)`. The `schedule` says from the `rows` which
jobs come next, one of the `tasks` does each, and the `journal` keeps what it found.
"""
