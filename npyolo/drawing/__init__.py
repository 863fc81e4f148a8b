"""Shapes, masks and text drawn on a BGR array. Start at `canvas`."""
