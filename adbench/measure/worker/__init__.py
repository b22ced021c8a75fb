"""The process that imports a framework and the project, and does what the driver asks."""
