"""Give every file reader damaged files, under caps on time and memory.

python -m experiments.fuzz_readers --cases 2000

A reader must raise FtrainError or return usable values; where the format has checksums, those of
the undamaged file. Exits with 1 after listing each case that did otherwise.
"""

import argparse
import sys

from tests.helpers.fuzzing import count_failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=2000, help="for each kind of file")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--only", nargs="+", metavar="KIND")
    arguments = parser.parse_args()
    cases = range(arguments.first, arguments.first + arguments.cases)
    return 1 if count_failures(cases, arguments.only) else 0


if __name__ == "__main__":
    sys.exit(main())
