"""YOLO's blocks and heads, and the graph of primitive ops that they record."""
