"""What runs a graph: the NumPy reference, the planner, and the CPU and CUDA runners."""
