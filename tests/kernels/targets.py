"""Every vector width and integer instruction, in a form that this CPU runs."""

import os
from dataclasses import replace

from npyolo_kernels.cpu.target import TARGETS, host_target, variants


def emulated(target):
    """Its own tiles and lanes. LLVM splits a vector that is wider than the CPU's, and dot products are spelled out."""
    host = host_target()
    return target if target.runs_here() else replace(target, machine=host.machine, cpu=host.cpu, portable=True)


if os.environ.get("NPYOLO_OWN_TARGET_ONLY"):  # Compiling for all takes minutes.
    WIDTHS = INSTRUCTIONS = {host_target().name: host_target()}
else:
    WIDTHS = {name: emulated(target) for name, target in TARGETS.items()}
    INSTRUCTIONS = {target.name: emulated(target) for base in TARGETS.values() for target in variants(base)}
