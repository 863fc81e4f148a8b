"""Every vector width, in a form that this CPU runs."""

from dataclasses import replace

from npyolo_kernels.cpu.target import TARGETS, host_machine, host_target


def emulated(name):
    """The target's own tiles and lanes. LLVM splits a vector that is wider than the CPU's."""
    target, host = TARGETS[name], host_target()
    return target if target.runs_here() else replace(target, machine=host.machine, cpu=host.cpu)


# Arm tests only its own: compiling four libraries under emulation takes too long.
WIDTHS = {name: emulated(name) for name in (["aarch64"] if host_machine() == "aarch64" else TARGETS)}
