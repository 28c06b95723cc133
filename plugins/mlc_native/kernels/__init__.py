"""Each module writes one family of kernels, and launches them for the nodes that they serve."""
