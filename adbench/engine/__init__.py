"""The driver: from contrasts to observations. It imports no framework, suite or project.

Every measuring command is `session.measure(contrasts)`. The `schedule` says which jobs come next,
the `sampler` does one on workers from the `launcher`, and the `journal` keeps what it found.
"""
