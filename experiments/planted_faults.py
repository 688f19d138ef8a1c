"""Plant one fault at a time in a copy of the source. The tests must catch each.

python -m experiments.planted_faults [NAME...]    # all of them take some minutes

tests/helpers/faults.py lists the faults: in the hardware, the kernels and batch norm.
"""

import sys

from tests.helpers.faults import FAULTS, complaint

if __name__ == "__main__":
    missed = []
    for name in sys.argv[1:] or FAULTS:
        caught = bool(complaint(FAULTS[name]))
        print(f"{name}: {'caught' if caught else 'MISSED'}", flush=True)
        missed += [] if caught else [name]
    sys.exit(bool(missed))
