"""Execute the notebooks in place. The first and third show timings, so they need a quiet machine.

python -m experiments.notebooks      # all of them
python -m experiments.notebooks 1 5  # some
"""

import sys

import nbformat

from tests.helpers.notebooks import NOTEBOOKS, execute


def main() -> None:
    for path in NOTEBOOKS:
        if not sys.argv[1:] or path.name.partition("_")[0] in sys.argv[1:]:
            print(path.name, flush=True)
            nbformat.write(execute(path), path)


if __name__ == "__main__":
    main()
