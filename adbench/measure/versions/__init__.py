"""From a commit or the working tree to a side that a worker can import."""
