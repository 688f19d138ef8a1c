"""Running one program of the flow: with progress, a kept log, and a cache of its results."""

import hashlib
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ftrain.errors import FtrainError
from ftrain.synthesis.programs import find_command, start_once
from ftrain.utilities.folders import cache_folder

log = logging.getLogger(__name__)

CACHE_BYTES = 2 << 30
_LOG_SECONDS = 30
_PHASE = re.compile(
    r"^\d+(?:\.\d+)*\. Executing (?P<yosys>\w+)"
    r"|^Info: (?P<packing>Packing)"
    r"|^Info: +(?P<placing>at iteration #\d+)"
    r"|^Info: +\d+ \|.*\|.*\| *(?P<routing>\d+)\|",
    re.MULTILINE,
)
_PHASE_TEXTS = {
    "yosys": "{}",
    "packing": "packing",
    "placing": "placing, {}",
    "routing": "routing, {} arcs left",
}


class ToolCall(NamedTuple):
    """File names are relative to the build folder, which is all that YoWASP is sure to see."""

    name: str
    program: str
    arguments: Sequence[str]
    inputs: Sequence[str]
    outputs: Sequence[str]

    @property
    def log(self) -> str:
        return f"{self.name}.log"

    @property
    def products(self) -> tuple[str, ...]:
        return (*self.outputs, self.log)


class Runner:
    def __init__(self, folder: Path, progress: bool) -> None:
        self.folder = folder
        self.logs: list[str] = []
        self.versions: dict[str, str] = {}
        self._progress = progress

    def run(self, stage: ToolCall) -> None:
        command = find_command(stage.program)
        self.versions[stage.program] = version = start_once(stage.program, *command)
        self.logs.append(str(self.folder / stage.log))
        digest = hashlib.sha256(repr((version, stage)).encode())
        for name in stage.inputs:
            digest.update(hashlib.sha256((self.folder / name).read_bytes()).digest())
        entry = cache_folder("synthesis") / digest.hexdigest()[:32]
        if self._restore(stage, entry):
            log.info("%s: from the cache", stage.name)
        else:
            self._execute(stage, command)
            self._keep(stage, entry)

    def _execute(self, stage: ToolCall, command: list[str]) -> None:
        path = self.folder / stage.log
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        with (
            open(path, "wb") as written,
            open(path, errors="replace") as read,
            tqdm(
                desc=stage.name,
                bar_format="{desc} [{elapsed}]",
                mininterval=0 if watched else _LOG_SECONDS,
                miniters=0,
                disable=not self._progress,
            ) as bar,
            subprocess.Popen(
                [*command, *stage.arguments],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=written,
                stderr=subprocess.STDOUT,
            ) as process,
        ):
            try:
                while process.returncode is None:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(1)
                    if phase := _last_phase(read.read()):
                        bar.set_description_str(f"{stage.name}: {phase}", refresh=False)
                    bar.update()
            finally:
                process.kill()
            bar.set_description_str(stage.name, refresh=False)
        if process.returncode:
            cause = _cause(path.read_text(errors="replace")) or f"status {process.returncode}"
            raise FtrainError(f"{stage.program} failed: {cause}\nIts log is {path}")

    def _restore(self, stage: ToolCall, entry: Path) -> bool:
        try:
            os.utime(entry)
            for name in stage.products:
                shutil.copyfile(entry / name, self.folder / name)
        except FileNotFoundError:
            shutil.rmtree(entry, ignore_errors=True)
            return False
        return True

    def _keep(self, stage: ToolCall, entry: Path) -> None:
        """A cache that is full, or that another process has just filled, fails no build."""
        with suppress(OSError), tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
            whole = Path(scratch, "entry")
            whole.mkdir()
            for name in stage.products:
                shutil.copyfile(self.folder / name, whole / name)
            whole.rename(entry)
            _evict(entry.parent)


def _last_phase(text: str) -> str | None:
    phases = [(match.lastgroup, match[match.lastgroup or 0]) for match in _PHASE.finditer(text)]
    return _PHASE_TEXTS[str(phases[-1][0])].format(phases[-1][1]) if phases else None


def _cause(text: str) -> str:
    """The errors, after the warnings that Yosys's `check` turns into errors."""
    errors = re.findall(r"^.*ERROR: .*", text, re.MULTILINE)[:3]
    if "check -assert" in "".join(errors):
        warnings = re.findall(r"^Warning: .*", text.rpartition("Executing CHECK")[2], re.MULTILINE)
        errors = warnings[:3] + errors
    return "\n".join(errors)


def _evict(folder: Path) -> None:
    """Keep the most recently used entries that fit."""
    total = 0
    for entry in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime):
        total += sum(path.stat().st_size for path in entry.rglob("*"))
        if total > CACHE_BYTES:
            shutil.rmtree(entry, ignore_errors=True)
