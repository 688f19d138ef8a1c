"""The energy that a board takes, from a power sensor that Linux shows."""

import threading
import time
from contextlib import suppress
from pathlib import Path

HWMON = Path("/sys/class/hwmon")
# A Kria's INA260 measures the whole module: logic, ARM cores and DRAM.
_SENSOR = "ina260"
_SAMPLE_SECONDS = 0.05


class EnergyMeter:
    """Adds up a sensor's microwatts in a thread, from when it is made until it is closed."""

    def __init__(self, sensor: Path) -> None:
        self._sensor, self._lock, self._closed = sensor, threading.Lock(), threading.Event()
        self._watts, self._joules = self._read(), 0.0
        self._start = self._sampled = time.monotonic()
        threading.Thread(target=self._watch, name="ftrain-power", daemon=True).start()

    def facts(self) -> dict[str, float]:
        """The joules so far, and their mean rate."""
        self._sample()
        with self._lock:
            seconds = self._sampled - self._start
            mean = self._joules / seconds if seconds else self._watts
            return {"joules": self._joules, "watts": mean}

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        while not self._closed.wait(_SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> None:
        """The next sample covers the time of one that fails."""
        with self._lock, suppress(OSError, ValueError):
            watts, now = self._read(), time.monotonic()
            self._joules += (self._watts + watts) / 2 * (now - self._sampled)
            self._watts, self._sampled = watts, now

    def _read(self) -> float:
        return int(self._sensor.read_text()) / 1e6


def open_meter() -> EnergyMeter | None:
    """None if this machine has no such sensor."""
    for sensor in sorted(HWMON.glob("*/power1_input")):
        with suppress(OSError, ValueError):
            if sensor.with_name("name").read_text().startswith(_SENSOR):
                return EnergyMeter(sensor)
    return None
