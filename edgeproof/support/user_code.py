"""A Python file that the user names in an option."""

import runpy
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import first_line


def names_in_file(path: Path, option: str) -> dict[str, Any]:
    """Runs it, for all that it defines or imports. It may import the files beside it."""
    try:
        with patch.object(sys, "path", [*sys.path, str(path.resolve().parent)]):
            return runpy.run_path(str(path), run_name=option.removeprefix("--"))
    except (Exception, SystemExit) as error:  # it is the user's code
        raise EdgeproofError(
            f"{option} {path} does not run ({first_line(error)}). Fix it, or name another file."
        ) from None
