"""Fork servers, their forks, and the channels to them."""
