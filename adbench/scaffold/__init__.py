"""What `init` writes, and what it has to find out about a project for that."""
