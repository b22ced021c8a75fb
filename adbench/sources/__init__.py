"""Where cases come from. Each source lists its cases, and prepares a step for one of them."""
