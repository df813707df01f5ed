"""Builds the Python child in the current folder: `python3 build.py OUT.wasm`."""

import sys
from pathlib import Path

# Any Python 3 must get as far as this check, so the work is in `builder`.
LEAST_PYTHON = (3, 11)


def main() -> None:
    if sys.version_info < LEAST_PYTHON:
        sys.exit(
            "error: a Python child needs Python 3.11 or later to build, and `python3` is "
            + sys.version.split()[0]
            + "; install one from https://www.python.org/downloads/ and put it first on PATH"
        )
    if len(sys.argv) != 2:
        sys.exit("usage: python3 build.py OUT.wasm")

    from builder import BuildError
    from builder.component import build

    try:
        build(Path.cwd(), Path(sys.argv[1]))
    except (BuildError, OSError) as error:
        sys.exit("error: " + str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
