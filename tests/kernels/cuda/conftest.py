import sys

from tests.kernels.cuda.needs import SIMULATED

if SIMULATED:
    sys.setswitchinterval(1e-5)  # The simulator polls its threads, and each of them would wait 5 ms for its turn.
