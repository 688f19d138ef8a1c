"""Run the `onnx` package's own cases of the operators that docs/onnx.md names.

All inputs but the first become constants. A case must be computed rightly, or be refused with
its cause. Exits with 1 if one is wrong, crashes, or is called malformed or damaged.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.helpers.operator_cases import PASSED, cases, named_operators, verdict


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="default: all that the manual names")
    parser.add_argument("--all", action="store_true", help="list the cases that pass too")
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for case in cases(arguments.operators or named_operators()):
            outcome, details = verdict(case, Path(folder))
            counts[outcome] += 1
            if arguments.all or outcome not in PASSED:
                print(f"{outcome:9} {case.name} {details}")
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    return int(bool(counts.keys() - set(PASSED)))


if __name__ == "__main__":
    sys.exit(main())
