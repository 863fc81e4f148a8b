"""Every vector width and integer instruction, in a form that this CPU runs."""

from dataclasses import replace

from npyolo_kernels.cpu.target import TARGETS, host_machine, host_target, variants


def emulated(target):
    """Its own tiles and lanes. LLVM splits a vector that is wider than the CPU's, and dot products are spelled out."""
    host = host_target()
    return target if target.runs_here() else replace(target, machine=host.machine, cpu=host.cpu, portable=True)


# Arm tests only its own: compiling four libraries under emulation takes too long.
WIDTHS = {name: emulated(TARGETS[name]) for name in (["aarch64"] if host_machine() == "aarch64" else TARGETS)}
INSTRUCTIONS = {target.name: emulated(target) for name in WIDTHS for target in variants(TARGETS[name])}
