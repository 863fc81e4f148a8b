"""Check the inner loops for Arm and for integers for spills, and ask llvm-mca how close to the peak they can run.

    python scripts/inner_loops.py [LLVM_MCA]

This is a model of the core with every load hitting the first-level cache, not a timing.
"""

import re
import subprocess
import sys
from typing import NamedTuple

from npyolo_kernels.cpu.compiling.every_kernel import families
from npyolo_kernels.cpu.compiling.listing import NAMED, assembly, inner_loops

TURNS = 1000


class Loop(NamedTuple):
    target: str
    weights: str  # Their type.
    instruction: str
    products: int  # That one of them does.
    cores: dict[str, int]  # LLVM's model, and how many of them it starts in a cycle.


# The Neoverse N1 is the A76's server twin. LLVM has a model of its pipelines, and would give "cortex-a76" an A57's.
LOOPS = [
    Loop("aarch64", "float32", "fmla", 4, {"cortex-a72": 1, "neoverse-n1": 2}),
    Loop("aarch64", "int8", "smull2?", 8, {"cortex-a72": 1}),
    Loop("aarch64", "int16", "smlal2?", 4, {"cortex-a72": 1}),
    Loop("aarch64+dotprod", "int8", "sdot", 16, {"neoverse-n1": 2}),
    Loop("x86-64-v3", "int16", "vpmaddwd", 16, {"skylake": 2}),
    Loop("x86-64-v3+avxvnni", "int8", r"\{vex\}\s+vpdpbusd", 32, {"alderlake": 2}),
    Loop("x86-64-v4+vnni", "int8", "vpdpbusd", 64, {"icelake-server": 2}),
    Loop("x86-64-v4+vnni", "int16", "vpdpwssd", 32, {"icelake-server": 2}),
]


def cycles(mca: str, machine: str, cpu: str, loop: list[str]) -> float:
    command = [mca, f"-mtriple={machine}", f"-mcpu={cpu}", f"-iterations={TURNS}"]
    report = subprocess.run(command, input="\n".join(loop), capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / TURNS


def main_loops(kind: Loop) -> list[tuple[str, list[str], int]]:
    """For each tile of the convolutions: its name, the loop that does a whole run of channels, and its instructions."""
    target, kernel = NAMED[kind.target], "winograd" if kind.weights == "int16" else "convolve"
    every = (family for family in families(target, kind.weights != "float32") if family)
    family = next(one for one in every if one.kernel.__name__ == kernel and one.row.weights.data.dtype == kind.weights)
    lines, found = assembly(family, target), []
    loops = [lines[loop.start : loop.stop] for loop in inner_loops(lines)]
    for tile in dict.fromkeys(getattr(form, "tile", form) for form in family.forms):
        count = tile.rows * tile.width * tile.run // kind.products
        fitting = [loop for loop in loops if sum(bool(re.match(kind.instruction + r"\s", x)) for x in loop) == count]
        if not fitting:
            sys.exit(f"{kind.target}: {kernel} {tile} has no loop of {count} times {kind.instruction}")
        found.append((f"{kernel} {tile}", max(fitting, key=len), count))
    return found


def main(mca: str = "llvm-mca") -> None:
    print("| Target | Weights | Loop | Spills | Products a cycle, and share of the peak |\n" + "|---" * 5 + "|")
    spills = 0
    for kind in LOOPS:
        for name, loop, count in main_loops(kind):
            spills += (found := sum(bool(re.search(r"\b[qd]\d+, \[sp|mm\d.*\(%rsp|\(%rsp.*mm\d", x)) for x in loop))
            took = {cpu: cycles(mca, NAMED[kind.target].machine, cpu, loop) for cpu in kind.cores}
            shown = (
                f"{cpu} {count * kind.products / t:.1f}, {count / kind.cores[cpu] / t:.0%}" for cpu, t in took.items()
            )
            print(f"| {kind.target} | {kind.weights} | {name} | {found} | {'; '.join(shown)} |")
    if spills:
        sys.exit(f"{spills} spills")


if __name__ == "__main__":
    main(*sys.argv[1:])
