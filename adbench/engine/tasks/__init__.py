"""The kinds of job. Each module's `run` takes a row and a workplace, and returns one record."""
