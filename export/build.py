"""`python export/build.py MODEL --int8` is `edgeproof build MODEL --int8`, from a checkout."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])  # or this folder's modules would shadow others
    from edgeproof.cli.main import main

    main(["build", *sys.argv[1:]])
