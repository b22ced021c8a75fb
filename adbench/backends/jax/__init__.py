"""Everything that imports JAX or flax."""
