"""Launched by its path, since the caller may have found gradblame in a way that we would not."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[3]))
    from gradblame.trial.worker.server import serve

    serve(int(sys.argv[1]), forks=sys.argv[2] == "fork")
