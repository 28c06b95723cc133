"""What runs: the step table, the pool of threads and the JIT."""
