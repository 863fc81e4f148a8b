"""Random networks, with ops in any order that fits: maps are shared, sliced twice and joined with themselves."""

import numpy as np

from npyolo.graph import ops
from npyolo.graph.network import Head, Level
from npyolo_kernels.activations import KINDS, Activation


class RandomGraph:
    """A quarter of them start from a map large enough for F(6,3). `sizes` has every op, in running order."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.input = ops.Input("x", (), self.choice(1, 3, 3, 8))
        self.size = self.choice((5, 7), (12, 9), (24, 40), (61, 66))
        self.sizes = {self.input: self.size}
        makers = [self.conv] * 5 + [self.norm, self.activate, self.activate, self.add, self.split, self.concat]
        makers += [self.upsample, self.conv_transpose, self.pool, self.attention, self.neck, self.twins, self.shrink]
        makers += [self.branches, self.gate, self.shuffle, self.values]
        for _ in range(self.rng.integers(1, 25)):
            self.choice(*makers)(self.pick())

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def normal(self, *shape):
        return (self.rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float16)

    def pick(self, size=None, channels=None):
        found = [op for op in self.sizes if size in (None, self.sizes[op]) and channels in (None, op.channels)]
        return found[-1] if self.rng.random() < 0.6 else self.choice(*found)

    def op(self, kind, inputs, channels, *details):
        op = kind(str(len(self.sizes)), tuple(inputs), int(channels), *details)
        self.sizes[op] = op.size_from([self.sizes[source] for source in inputs])
        return op

    def conv(self, x, out=None, k=None, stride=1):
        """With `out` and `k` it is a plain one."""
        dilation, groups = 1, 1
        if out is None:
            k, stride, dilation = self.choice(1, 3, 3, 3, 5), self.choice(1, 1, 1, 2), self.choice(1, 1, 1, 2)
            groups = self.choice(1, 1, 1, x.channels, int(np.gcd(x.channels, 4)))
            out = groups * (self.choice(5, 8, 19, 32, 48) if groups == 1 else self.choice(1, 2))
        geometry = (stride,) * 2, (k // 2 * dilation,) * 2, (dilation,) * 2, groups
        return self.op(ops.Conv, [x], out, self.normal(out, x.channels // groups, k, k), self.normal(out), *geometry)

    def norm(self, x):
        weight, bias, mean, deviation = (self.normal(x.channels) for _ in range(4))
        return self.op(ops.BatchNorm, [x], x.channels, weight, bias, mean, 1 + deviation**2, 1e-3)

    def activate(self, x):
        return self.op(ops.Activate, [x], x.channels, Activation(self.choice("silu", *KINDS), 0.1))

    def add(self, x):
        other = self.choice(self.pick(self.sizes[x], x.channels), self.conv(x, x.channels, 3))
        return self.op(ops.Add, [x, other], x.channels)

    def split(self, x):
        cut = int(self.rng.integers(x.channels))
        self.op(ops.Slice, [x], max(cut, 1), 0)
        return self.op(ops.Slice, [x], x.channels - cut, cut)

    def concat(self, x):
        parts = [*(self.pick(self.sizes[x]) for _ in range(self.rng.integers(3))), x][:: self.choice(1, -1)]
        return self.op(ops.Concat, parts, sum(part.channels for part in parts))

    def upsample(self, x):
        return self.op(ops.Upsample, [x], x.channels, 2) if max(self.sizes[x]) <= 40 else x

    def neck(self, x):
        """What `convolve_before_upsampling` looks for."""
        large = self.upsample(x)
        joined = self.op(ops.Concat, [large, self.conv(large, 6, 1)], large.channels + 6)
        return self.conv(joined, 9, 1)

    def shrink(self, x):
        return self.conv(self.conv(x, 33, 1), 17, 3, stride=2)

    def twins(self, x):
        return self.op(ops.Concat, [self.conv(x, 7, 3), self.conv(x, 16, 3)], 23)

    def branches(self, x):
        """What `foldings` looks for, and terms that it must leave alone."""
        terms = [self.norm(self.conv(x, x.channels, self.choice(1, 3, 5))), self.conv(x, x.channels, self.choice(1, 3))]
        terms += [self.choice(self.norm(x), x, self.conv(self.conv(x, 5, 1), x.channels, 1))]
        total, *rest = (terms[index] for index in self.rng.permutation(3))
        for term in rest:
            total = self.op(ops.Add, [total, term], x.channels)
        return self.norm(total)

    def gate(self, x):
        kind = self.choice(ops.AvgPool, ops.PixelMax, ops.ChannelMax)
        summary = self.op(kind, [x], 1 if kind is ops.ChannelMax else x.channels)
        gate = self.op(ops.Activate, [summary], summary.channels, Activation("sigmoid"))
        return self.op(ops.Multiply, [x, gate][:: self.choice(1, -1)], x.channels)

    def values(self, x):
        """What `filter_in_parts` looks for."""
        both = self.conv(x, 40, 1)
        joined = self.op(ops.Concat, [self.op(ops.Slice, [both], 17, start) for start in (2, 23)], 34)
        k = self.choice(3, 7)
        y = self.op(
            ops.Conv, [joined], 34, self.normal(34, 1, k, k), self.normal(34), (1, 1), (k // 2,) * 2, (1, 1), 34
        )
        return self.op(ops.Add, [self.conv(x, 34, 1), y], 34)

    def shuffle(self, x):
        return self.op(ops.Shuffle, [x], x.channels, int(np.gcd(x.channels, 12)))

    def conv_transpose(self, x):
        if max(self.sizes[x]) <= 40:
            self.op(ops.ConvTranspose, [x], 5, self.normal(x.channels, 5, 2, 2), self.normal(5))

    def pool(self, x):
        return self.op(ops.MaxPool, [x], x.channels, (3, 3), (self.choice(1, 2),) * 2, (1, 1))

    def attention(self, x):
        if np.prod(self.sizes[x]) <= 1000:
            heads, key_dim, value_dim = self.choice(1, 2), self.choice(3, 8), self.choice(4, 17)
            qkv = self.conv(x, heads * (2 * key_dim + value_dim), 1)
            self.op(
                ops.Attention, [qkv], heads * value_dim, heads, key_dim, 0.05, int(np.gcd(np.prod(self.sizes[x]), 4))
            )

    def branch(self, x, out):
        for _ in range(self.choice(0, 1, 2, 2)):
            x = self.activate(self.conv(x, self.choice(8, 16, 21), self.choice(1, 3, 3)))
        return self.conv(x, out, 1)

    def head(self):
        nc, reg_max, extra = self.choice(1, 3, 20), self.choice(1, 16), self.choice(0, 4)
        levels = [
            Level(8 << level, self.branch(x, 4 * reg_max), self.branch(x, nc), self.branch(x, extra) if extra else None)
            for level, x in enumerate([self.pick() for _ in range(self.choice(1, 2, 3))])
        ]
        protos = self.branch(self.pick(), extra) if extra else None
        return Head("segment" if extra else "detect", nc, tuple(levels), reg_max, protos)
