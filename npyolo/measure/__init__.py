"""Evidence about a model: parity, speed, accuracy and losses."""
