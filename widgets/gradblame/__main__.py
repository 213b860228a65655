"""`python -m gradblame`."""

import sys

from gradblame.cli import main

if __name__ == "__main__":
    sys.exit(main())
