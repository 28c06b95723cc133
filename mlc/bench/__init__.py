"""Timing a model on several engines: for `mlc bench`, the pytest plugin and bench/."""
