"""Check the NEON kernels' inner loops for spills, and ask llvm-mca how close to the peak they can run.

    python scripts/neon.py [LLVM_MCA]

This is a model of the core with every load hitting the first-level cache, not a timing.
"""

import re
import subprocess
import sys

from npyolo_kernels.cpu.compiler import compile_module
from npyolo_kernels.cpu.link import families, machine_ahead
from npyolo_kernels.cpu.target import TARGETS

# LLVM's model, and the 128-bit multiply-adds that the core starts in a cycle. The Neoverse N1 is the A76's
# server twin; LLVM has a model of its pipelines, and would give "cortex-a76" those of an A57.
CORES = {"Cortex-A72": ("cortex-a72", 1), "Cortex-A76": ("neoverse-n1", 2)}
TURNS = 1000


def inner_loops(assembly: str) -> list[tuple[str, list[str]]]:
    """Each function's blocks that jump back to their own start."""
    loops, function, label, block = [], "", "", []
    for line in assembly.splitlines():
        if found := re.match(r"([\w.$]+):", line):
            label, block = found[1], []
            if not label.startswith("."):
                function = "winograd" if "multiply_points" in label else re.sub("^npyolo_|_[^_]*$", "", label)
        elif (text := line.partition("//")[0].strip()) and not text.startswith("."):
            block.append(text)
            if re.match(r"(b|cb|tb)", text) and text.endswith(label):
                loops.append((function, block[:]))
    return loops


def cycles(mca: str, cpu: str, loop: list[str]) -> float:
    command = [mca, "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={TURNS}"]
    report = subprocess.run(command, input="\n".join(loop), capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / TURNS


def main(mca: str = "llvm-mca") -> None:
    target = TARGETS["aarch64"]
    machine = machine_ahead(target)
    assembly = machine.emit_assembly(compile_module(target, machine, families(target)))
    stack = r"\[(sp|x29)" if re.search(r"x29, sp\b", assembly) else r"\[sp"  # With no frame pointer, x29 is free.
    loops = inner_loops(assembly)
    products = [(name, loop) for name, loop in loops if re.match("convolve|winograd$|stem|attend", name)]
    print(f"| Inner loop | Multiply-adds | By lane | Spills | {' | '.join(f'{core}, cycles' for core in CORES)} |")
    print("|---" * (4 + len(CORES)) + "|")
    spills, by_lane = 0, set()
    for name, loop in products:
        fmas = [text for text in loop if text.startswith("fmla")]
        if len(fmas) < 16 or any(text.startswith("fdiv") for text in loop):  # Not a tile's matrix product.
            continue
        spills += (found := sum(bool(re.search(stack, text)) for text in loop))
        if lanes := sum("[3]" in text for text in fmas):
            by_lane.add(name)
        if lanes or name.startswith("stem"):  # The others only finish a depth that 4 does not divide.
            timed = [(cycles(mca, cpu, loop), len(fmas) / rate) for cpu, rate in CORES.values()]
            shown = " | ".join(f"{took:.1f} ({least / took:.0%} of peak)" for took, least in timed)
            print(f"| {name} | {len(fmas)} | {'yes' if lanes else 'no'} | {found} | {shown} |")
    wanted = {"winograd", "attend_5x16", *(f"convolve_{tile}" for tile in target.tiles())}
    if spills or wanted - by_lane:
        sys.exit(f"{spills} spills; no multiply-add by lane in {sorted(wanted - by_lane)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
