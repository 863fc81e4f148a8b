"""Whether a model is right: against torch, NumPy, or the dump of a port."""
