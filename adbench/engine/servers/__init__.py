"""Servers, their forks, and the channels to them."""
