"""The commands that come with the host."""
