"""What each command does, once its arguments are parsed. Each returns an exit status."""

DONE, GATED, USAGE, BROKEN, INTERRUPTED = 0, 1, 2, 3, 130
