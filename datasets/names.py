"""What the names of files, folders, arrays and columns say about their content."""

import re

PARTS = ("train", "test", "validation")
LABELS = ("label", "class", "target")
_PART_WORDS = {
    "train": re.compile(r"train(ing)?(set|data)?"),
    "test": re.compile(r"test(ing)?(set|data)?"),
    "validation": re.compile(r"(val|valid|validation|dev|eval)(set|data)?"),
}


def words(name: str) -> list[str]:
    """`PassengerId`, `passenger_id` and `Passenger ID 2` each have "passenger" and "id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+|#", spaced.casefold())


def part_of(name: str) -> str | None:
    """Which of `PARTS` a name such as `training_set`, `seg_test` or `x_val` stands for."""
    found = [p for p in PARTS if any(map(_PART_WORDS[p].fullmatch, words(name)))]
    return found[0] if len(found) == 1 else None
