"""Comparing results, and finding the pass at fault."""
