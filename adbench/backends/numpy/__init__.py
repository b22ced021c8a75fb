"""The backend with no framework."""
