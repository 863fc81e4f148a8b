"""Read PyTorch checkpoints without torch, and store them without pickle."""

from npyolo_convert.files import convert, load, load_state_dict, save
from npyolo_convert.tree import Checkpoint, ModelError, Module

__all__ = ["Checkpoint", "ModelError", "Module", "convert", "load", "load_state_dict", "save"]
