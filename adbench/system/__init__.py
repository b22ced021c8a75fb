"""What adbench asks of the machine: its terminal, files, git, limits and hardware."""
