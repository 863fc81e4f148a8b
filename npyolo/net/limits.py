"""How large a network may be. Each limit lies well above YOLOv8x, and far below what would stall a machine."""

MAX_YAML_BYTES = 64 << 10
MAX_LAYERS = 1_000
MAX_REPEATS = 100  # of a YAML row, and of SPPF's pool
MAX_MODULES = 20_000  # modules visited and ops recorded; YOLO11x has about 1,600
MAX_NESTING = 24  # modules within modules
MAX_PARAMETERS = 400_000_000
MAX_CHANNELS = 65_536  # of one map, and so also the most classes
MAX_WINDOW = 64  # a kernel's or pool's size, stride, padding and dilation, and an upsampling factor
MAX_BINS = 256  # reg_max
MAX_LEVELS = 8  # maps that a head reads

# The work and memory for one picture of PROBE x PROBE pixels.
PROBE = 640
MAX_FLOPS = 4e12
MAX_MAP_VALUES = 2**27  # in one map
MAX_TOTAL_VALUES = 2**31  # in all maps together

MAX_PLAN_BYTES = 4 << 30  # The maps that one picture keeps alive at once, at its real size.


def check_memory(needed: int, size: tuple[int, int]) -> None:
    if needed > MAX_PLAN_BYTES:
        raise ValueError(
            f"at {size[0]}x{size[1]} this network needs {needed / 2**30:.1f} GiB of memory for one picture, "
            f"and the limit is {MAX_PLAN_BYTES >> 30} GiB: choose a smaller imgsz, with tile= if the objects are small"
        )
