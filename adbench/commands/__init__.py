"""What each command does, once its arguments are parsed. Each returns an exit status."""

DONE, GATED, USAGE, BROKEN, NOT_COMPARED, INTERRUPTED = 0, 1, 2, 3, 4, 130
INTERRUPTED_LINE = "Interrupted. What was measured is saved: add --resume to carry on."
