"""`python -m kuntur.cli COMMAND`: the same as `kuntur COMMAND`, wherever the scripts are."""

import sys

from .main import main

if __name__ == "__main__":
    sys.exit(main())
