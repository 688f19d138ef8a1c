import subprocess
import sys
from pathlib import Path


def test_no_damaged_file_crashes_hangs_or_fools_its_reader():
    # In a process of its own, which the caps on time and memory may end.
    check = "from tests.helpers.fuzzing import count_failures; assert not count_failures(range(60))"
    command = [sys.executable, "-c", check]
    root = Path(__file__).parents[3]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr
