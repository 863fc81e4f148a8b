"""A small detector of shapes, and scenes for it, so that npyolo can be tried with no download."""

from pathlib import Path

from npyolo.demo.scene import NAMES, Scene, make_scene

MODEL = Path(__file__).with_name("shapes.npz")  # Written by scripts/train_demo.py.

__all__ = ["MODEL", "NAMES", "Scene", "make_scene"]
