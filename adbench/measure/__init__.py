"""From cases to samples.

The driver (`single`, `pairing`) starts a `process.Worker`, which runs the `worker` package on one
side's checkout. The worker, and the modules here that it imports (`declaration`, `side`,
`timing`), need only NumPy and a framework, so they run in environments that lack adbench.
"""
