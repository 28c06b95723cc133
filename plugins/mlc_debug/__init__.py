"""Tensor watches and expressions."""
