"""Cores, memory and locks."""
