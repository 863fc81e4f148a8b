"""What a graph costs to run."""

from npyolo.net.graph import Attention, Conv, ConvTranspose, Op, Pair


def flops(op: Op, size: Pair) -> int:
    """Twice the multiply-adds for an output of this size. As is usual, only matrix products count."""
    pixels = size[0] * size[1]
    match op:
        case Conv():
            return 2 * pixels * op.weight.size
        case ConvTranspose():
            return 2 * pixels * len(op.weight) * op.channels
        case Attention():
            return 2 * pixels**2 * (op.heads * op.key_dim + op.channels)
    return 0
