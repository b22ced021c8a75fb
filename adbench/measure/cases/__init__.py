"""From the suites and the flags to the cases that a command handles."""
