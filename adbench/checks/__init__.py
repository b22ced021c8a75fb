"""Proofs that a figure is what its name says. Arrays go in, and findings come out."""
