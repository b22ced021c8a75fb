"""Pure functions from the profiles or loops of two sides to the causes of their difference."""
