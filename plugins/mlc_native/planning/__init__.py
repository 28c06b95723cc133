"""Launches, tensors and buffers, and linking them into a step table."""
