"""Finding an OpenCL device that works, without letting a broken one near this process."""

import dataclasses
import hashlib
import importlib.util
import json
import logging
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ftrain.backends.base import Backend
from ftrain.backends.emu import probe, threads
from ftrain.backends.emu.isa import ISAS, Isa
from ftrain.errors import FtrainError
from ftrain.options import Hardware
from ftrain.utilities import tools
from ftrain.utilities.files import write_atomically
from ftrain.utilities.folders import cache_folder

log = logging.getLogger(__name__)

_VENDORS = "OCL_ICD_VENDORS"
_REMEDY = (
    f"`{tools.install_command('opencl')}` installs a runtime; "
    "--backend ref needs none, and gives the same bits"
)
_PROBE_SECONDS = 120
_first_process = cache(os.getpid)  # to open a device; a fork inherits the answer


@dataclass(frozen=True)
class Device:
    name: str
    runtime: str
    gpu: bool
    vendors: str | None  # where the OpenCL loader has to look, if not in its usual places
    isas: list[str]
    problem: str | None = None

    def __str__(self) -> str:
        return f"{self.name} ({self.runtime})"

    @property
    def is_slow(self) -> bool:
        """An old runtime takes a recent x86 CPU for one without vector instructions."""
        return self.isas == ["portable"] and not self.gpu and "avx2" in _cpu_flags()

    @property
    def isa(self) -> Isa:
        """The fastest kernels that it runs, unless `$FTRAIN_ISA` names others."""
        name = os.environ.get("FTRAIN_ISA") or next(name for name in ISAS if name in self.isas)
        if name not in self.isas:
            raise FtrainError(f"FTRAIN_ISA is {name!r}, but {self} runs {', '.join(self.isas)}")
        return ISAS[name]


def open_backend(hardware: Hardware) -> Backend:
    from ftrain.backends.emu.backend import EmuBackend

    return EmuBackend(*open_device(hardware.device))


def open_device(wanted: str | None = None) -> tuple[Any, Isa]:
    """The PyOpenCL device that `--device` names, or the best one, and the kernels for it."""
    if _first_process() != os.getpid():
        raise FtrainError(
            "OpenCL's threads do not survive a fork, and this process's parent has used emu. "
            'Start workers with multiprocessing.get_context("spawn"), or use --backend ref'
        )
    chosen = choose(wanted)
    if chosen.is_slow:
        log.warning("%s compiles without AVX2, so it is slow. %s", chosen, _REMEDY)
    _keep_kernels_in_cache()
    earlier = threads.native_threads()
    with _loader_looking_in(chosen.vendors):
        visible = probe.visible_devices()
    for device in visible:
        identity = probe.identity(device)
        if (identity["name"], identity["runtime"]) == (chosen.name, chosen.runtime):
            if not chosen.gpu:
                threads.spread(threads.native_threads() - earlier, device.max_compute_units)
            return device, chosen.isa
    raise FtrainError(
        f"cannot open {chosen}: it is gone (`ftrain doctor` looks again), or this process loaded "
        f"OpenCL before ftrain did (start it with {_VENDORS}={chosen.vendors or ''})"
    )


def choose(wanted: str | None = None) -> Device:
    found = devices()
    if wanted is not None:
        return _named(found, str(wanted))
    if all(device.problem for device in found) and _VENDORS not in os.environ:
        found = _after_installing(found)
    working = [device for device in found if not device.problem]
    if not working:
        problems = "".join(f"\n  {device}: {device.problem}" for device in found)
        raise FtrainError(f"no OpenCL device works here. {_REMEDY}.{problems}")
    # The kernels are tuned for x86 vectors; of the rest, a GPU is the better guess.
    return max(working, key=lambda device: (len(device.isas), device.gpu))


def devices(afresh: bool = False) -> list[Device]:
    """Every device, tried. The answer is kept until the software or the machine changes."""
    own = tools.installed("opencl")
    places: list[str | None] = [None]
    if own and _VENDORS not in os.environ:
        places.insert(0, str(own / "etc" / "OpenCL" / "vendors"))
    record = cache_folder("devices") / f"{_fingerprint(places)}.json"
    if record.exists() and not afresh:
        return [Device(**entry) for entry in json.loads(record.read_bytes())]
    found: dict[tuple[str, str], Device] = {}
    for vendors in places:
        for index, identity in enumerate(_ask_probe(vendors)[0]):
            key = (identity["name"], identity["runtime"])
            if key not in found:
                isas, problem = _ask_probe(vendors, str(index))
                found[key] = Device(**identity, vendors=vendors, isas=isas, problem=problem)
    if any(not device.problem for device in found.values()):
        write_atomically(record, json.dumps(list(map(dataclasses.asdict, found.values()))).encode())
    return list(found.values())


def _named(found: list[Device], wanted: str) -> Device:
    if wanted.isdecimal():
        matches = found[int(wanted) : int(wanted) + 1]
    else:
        matches = [device for device in found if wanted.lower() in str(device).lower()]
    if not matches:
        listed = "".join(f"\n  {index}: {device}" for index, device in enumerate(found))
        raise FtrainError(f"no OpenCL device matches {wanted!r}{listed or '. ' + _REMEDY}")
    device = min(matches, key=lambda match: match.problem is not None)
    if device.problem:
        raise FtrainError(f"{device} does not work: {device.problem}. {_REMEDY}")
    return device


def _after_installing(found: list[Device]) -> list[Device]:
    """pip brings a runtime only for x86-64 Linux."""
    if tools.installed("opencl"):
        return found
    log.warning("No OpenCL runtime here works; fetching PoCL from conda-forge, once.")
    try:
        tools.install("opencl")
    except FtrainError as error:
        log.warning("%s", error)
        return found
    return devices()


def _ask_probe(vendors: str | None, *arguments: str) -> tuple[list[Any], str | None]:
    """The probe's answer, or its last words."""
    _keep_kernels_in_cache()
    # A warm cache would hide a runtime that cannot link.
    environment = {
        **os.environ,
        "POCL_KERNEL_CACHE": "0",
        **({_VENDORS: vendors} if vendors else {}),
    }
    script = Path(probe.__file__).read_text()
    try:
        done = subprocess.run(
            [sys.executable, "-c", script, *arguments],
            env=environment,
            cwd=cache_folder("devices"),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return [], f"it gave no answer in {_PROBE_SECONDS} s"
    # A runtime that cannot link may also end well, having run nothing.
    if done.returncode == 0 and (answer := json.loads(done.stdout.splitlines()[-1])):
        return answer, None
    lines = done.stderr.strip().splitlines() or [f"it ended with status {done.returncode}"]
    return [], next((line for line in reversed(lines) if "error" in line.lower()), lines[-1])


def _fingerprint(places: list[str | None]) -> str:
    package = importlib.util.find_spec("pyopencl")
    if package is None or package.origin is None:
        raise FtrainError("--backend emu needs `pip install pyopencl`; ref gives the same bits")
    folders = [Path(package.origin).parent / ".libs", Path("/etc/OpenCL/vendors")]
    facts = (
        places,
        package.origin,
        [sorted(map(str, folder.glob("*"))) for folder in folders],
        sorted(item for item in os.environ.items() if item[0].startswith(("OCL_", "POCL_DEV"))),
        shutil.which("ld"),
        platform.node(),
        _cpu_flags(),
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _cpu_flags() -> str:
    """A cache can outlive its machine, as in a container."""
    if not os.path.exists("/proc/cpuinfo"):
        return ""
    with open("/proc/cpuinfo") as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")


def _keep_kernels_in_cache() -> None:
    # PoCL's own choice is under the home folder; if that is unwritable, it shows no devices.
    os.environ.setdefault("POCL_CACHE_DIR", str(cache_folder("kernels")))
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")


@contextmanager
def _loader_looking_in(vendors: str | None) -> Iterator[None]:
    if vendors:
        os.environ[_VENDORS] = vendors
    try:
        yield
    finally:
        if vendors:
            del os.environ[_VENDORS]
