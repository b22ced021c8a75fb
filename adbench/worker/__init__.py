"""The processes that import a framework and the project: a fork server, and the workers that it
forks.

They need only NumPy and a framework, so they run in environments that lack adbench.
"""
