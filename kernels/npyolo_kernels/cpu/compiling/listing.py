"""What a step's kernel compiles to on any target, to read: LLVM's IR, or assembly with its inner loop marked."""

import re
from collections.abc import Sequence

from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.calls import Call, flatten
from npyolo_kernels.cpu.compiling.compiler import compile_module
from npyolo_kernels.cpu.compiling.every_kernel import idle_library
from npyolo_kernels.cpu.compiling.link import machine_ahead
from npyolo_kernels.cpu.running.library import Family
from npyolo_kernels.cpu.target import TARGETS, Target, variants
from npyolo_kernels.steps import Step

NAMED = {target.name: target for base in TARGETS.values() for target in variants(base)}
KEPT = re.compile(r"[^.#]|\.(byte|short|long|quad|.?word|zero)\b")  # An instruction or a constant.
PRODUCT = re.compile(r"(\{vex\}\s+)?(vfn?m(add|sub)\d|v?mulps|v?pmaddwd|vpdp|fml[as]|fmul|sdot|sm(ul|la)l)")


def call_for(step: Step, target: Target) -> Call:
    """The call that does the step on that target, which this CPU need not run."""
    return CpuBackend(library=idle_library(target, {})).prepare([step], 0).table.calls[-1]


def family_of(call: Call) -> Family:
    """With only the call's own form."""
    dtypes: list[str] = []
    flatten(call.row, [], dtypes)
    return Family(call.kernel, (call.form,), tuple(dtypes), call.row)


def llvm_ir(family: Family, target: Target) -> str:
    return str(compile_module(target, machine_ahead(target), [family]))


def assembly(family: Family, target: Target) -> list[str]:
    """As it is for Linux."""
    machine = machine_ahead(target)
    return lines_of(machine.emit_assembly(compile_module(target, machine, [family])))


def lines_of(text: str) -> list[str]:
    """The labels, instructions and constants of LLVM's assembly."""
    bare = (re.split(r"//|\s# ", line)[0].strip() for line in text.splitlines())
    return [line for line in bare if line.endswith(":") or KEPT.match(line)]


def inner_loops(lines: Sequence[str]) -> list[range]:
    """The runs of instructions from a label to a jump back to it, with no other label between."""
    loops, start = [], 0
    for number, line in enumerate(lines):
        if line.endswith(":"):
            start = number
        elif re.match(r"b|cb|tb|j", line) and f"{line.split()[-1]}:" == lines[start]:
            loops.append(range(start + 1, number + 1))
    return loops


def marked(lines: Sequence[str], target: Target, title: str) -> str:
    """The assembly with a comment on each line of the inner loop that multiplies most, or else of the longest."""

    def products(loop: range) -> int:
        return sum(bool(PRODUCT.match(lines[number])) for number in loop)

    comment = "//" if target.machine == "aarch64" else "#"
    shown = [line if line.endswith(":") else "    " + line.expandtabs(4) for line in lines]
    if loop := max(inner_loops(lines), key=lambda loop: (products(loop), len(loop)), default=None):
        for number in loop:
            shown[number] = f"{shown[number]:60} {comment} inner loop"
        shown[loop.start - 1] += f"  {comment} inner loop: {len(loop)} instructions, of which {products(loop)} multiply"
    return "\n".join([f"{comment} {title}", *shown])
