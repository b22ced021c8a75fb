"""What each command does, once its arguments are parsed. Each returns an exit status."""

DONE, GATED, USAGE, BROKEN, NOT_COMPARED, INTERRUPTED = 0, 1, 2, 3, 4, 130
