"""`python -m priorseg.bridge SCRIPT ARGUMENTS...` runs a script after `import priorseg`."""

import runpy
import sys
from pathlib import Path

from priorseg.console import reporting_mistakes

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.argv = sys.argv[1:]
    sys.path[0] = str(Path(sys.argv[0]).absolute().parent)
    with reporting_mistakes():
        runpy.run_path(sys.argv[0], run_name="__main__")
