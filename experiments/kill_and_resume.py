"""Kill training runs at random moments, and check that each resumes to an unbroken run's bits.

python -m experiments.kill_and_resume --runs 100
"""

import argparse

from tests.helpers.killing import kill_and_resume

TRAINING = "lenet5 --epochs 5 --validation 0.1 --augment"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--train", default=TRAINING, help="the arguments of `ftrain train`")
    arguments = parser.parse_args()
    found = kill_and_resume(arguments.train.split(), arguments.runs, arguments.seed)
    for (name, stage), count in sorted(found.items()):
        print(f"{count:4} by {name} {stage}")
    print(f"All {found.total()} ended with the unbroken run's bits (measured).")


if __name__ == "__main__":
    main()
