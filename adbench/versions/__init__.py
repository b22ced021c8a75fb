"""From a commit or the working tree to a copy that workers can import."""
