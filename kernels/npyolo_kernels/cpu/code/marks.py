"""Finding the anchors that pass the threshold, and the work that they need."""

from npyolo_kernels.cpu import arguments
from npyolo_kernels.cpu.code.language import divide, least, most, pieces
from npyolo_kernels.cpu.code.maps import at
from npyolo_kernels.cpu.code.memory import load
from npyolo_kernels.cpu.code.simd import all_below
from npyolo_kernels.cpu.target import Shape


def mark(vector: Shape, a: arguments.Mark, y: int) -> None:
    """Row y of dst = 0 where every channel of src is below the threshold, else 1."""
    threshold, vectors = a.threshold[0], divide(a.src.channels, vector.lanes)[0]
    for x in range(a.src.width):
        logits, below = at(a.src, y, x), True
        for v in range(vectors):
            below &= all_below(load(vector, logits + v * vector.lanes, 0), threshold)
        for c in range(vectors * vector.lanes, a.src.channels):
            below &= logits[c] < threshold
        at(a.dst, y, x)[0] = 0 if below else 1


def choose(a: arguments.Choose, chunk: int) -> None:
    """List the patches that have a marked pixel within reach: flag them first, then close the gaps."""
    marks, side, flags = a.marks, a.side, a.chosen + 1
    down, across = pieces(marks.height, side), pieces(marks.width, side)
    for patch in range(down * across):
        flags[patch] = 0
    for y in range(marks.height):
        for x in range(marks.width):
            if at(marks, y, x)[0] != 0:
                top, left = divide(most(y - a.reach, 0), side)[0], divide(most(x - a.reach, 0), side)[0]
                for i in range(top, least(pieces(y + a.reach + 1, side), down)):
                    for j in range(left, least(pieces(x + a.reach + 1, side), across)):
                        flags[i * across + j] = 1
    count = 0
    for patch in range(down * across):
        if flags[patch]:
            flags[count] = patch
            count += 1
    a.chosen[0] = count
