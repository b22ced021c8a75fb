"""From cases to samples.

`versions` checks out the sides and `cases` chooses what to measure on them. A driver (`single`,
`paired`, `cold` or `proving`) then starts a `process.Worker`, which runs the `worker` package on
one side. The worker, and the modules that it imports (`cases.declaration`, `side`, `timing`), need
only NumPy and a framework, so they run in environments that lack adbench.
"""
