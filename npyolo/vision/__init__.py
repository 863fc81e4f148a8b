"""Geometry on plain arrays: the letterbox and the crop, overlap, suppression, masks and their outlines."""
