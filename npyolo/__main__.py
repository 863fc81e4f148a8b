"""`python -m npyolo` is the `npyolo` command."""

import sys

from npyolo.cli import main

if __name__ == "__main__":
    sys.exit(main())
