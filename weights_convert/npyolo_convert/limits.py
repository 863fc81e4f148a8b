"""How large a model may be: its file, its network and its plan. docs/limits.md lists them for users.

Each lies well above YOLOv8x, and far below what would stall a machine.
"""

MIB = 1 << 20

# A file
MAX_DOWNLOAD = 1024 * MIB  # The largest official model has about a quarter of that.
MAX_UNPACKED = 4096 * MIB  # An unstripped yolov8x-p6 with its optimizer is about 0.8 GB.
MAX_GROWTH = 4  # Compression and shared storages may make the weights this many times the file's size.
MAX_INDEX = 4 * MIB  # The zip's directory, the pickle and the manifest, each. yolov8n's pickle has 0.1 MiB.
MAX_OPCODES = 600_000  # An unstripped yolo26x-seg with two networks and an optimizer has about 320,000.
MAX_GLOBALS = 5_000  # Classes and functions that a pickle names.
MAX_MODULES = 10_000
MAX_DEPTH = 32
MAX_SETTINGS = 250_000  # Values in all attributes together. Eight letters count as one, a tensor as 16.
MAX_NAME = 200  # Characters in the name of a module, of its class or of an array.
MAX_RANK = 8
MAX_YAML_BYTES = 64 << 10  # Of a network or a tracker.
MAX_DATA_YAML_BYTES = 4 * MIB

# A network
MAX_LAYERS = 1_000
MAX_REPEATS = 100  # Of a YAML row, and of SPPF's pool.
MAX_OPS = 20_000  # Modules visited and ops recorded. YOLO11x has about 1,600.
MAX_PARAMETERS = 400_000_000
MAX_CHANNELS = MAX_CLASSES = 65_536  # A class is a channel of the head's maps.
MAX_WINDOW = 64  # A kernel's or pool's size, stride, padding and dilation, and an upsampling factor.
MAX_BINS = 256  # reg_max
MAX_LEVELS = 8  # Maps that a head reads.

# One picture of PROBE x PROBE pixels
PROBE = 640
MAX_FLOPS = 4e12
MAX_MAP_VALUES = 2**27  # In one map.
MAX_TOTAL_VALUES = 2**31  # In all maps together.

# One picture at its real size
MAX_IMGSZ = 8192
MAX_PLAN_BYTES = 4096 * MIB  # The maps that are alive at once.
