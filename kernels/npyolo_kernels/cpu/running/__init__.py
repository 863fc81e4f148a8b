"""Running compiled kernels: where they are, a plan as a table, and the threads that walk it."""
