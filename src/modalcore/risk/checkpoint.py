"""The log of a layout ranking's finished estimates, from which a killed ranking resumes."""

import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from modalcore.risk.evaluation import Risk, Roc

_PREFIX = ".modalcore-ranking-"


class RankingCheckpoint:
    """An append-only file of JSON values by key. A line that is cut short or corrupt is ignored.

    `fingerprint` must identify everything, besides the keys, that determines the values.
    """

    def __init__(self, directory: Path, fingerprint: str) -> None:
        self.path = directory / f"{_PREFIX}{fingerprint}.log"
        self._values: dict[str, Any] = {}
        with suppress(FileNotFoundError, NotADirectoryError):
            for line in self.path.read_bytes().splitlines():
                checksum, _, payload = line.partition(b" ")
                if payload and checksum == b"%08x" % zlib.crc32(payload):
                    key, value = json.loads(payload)
                    self._values[key] = value

    def get_value(self, key: str) -> Any:
        """Return the value that an earlier run stored under `key`, or None."""
        return self._values.get(key)

    def append_value(self, key: str, value: Any) -> None:
        """Store a value. The line starts with its line break, so that it never continues a partial one."""
        payload = json.dumps([key, value]).encode()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            file.write(b"\n%08x %s" % (zlib.crc32(payload), payload))

    def remove_files(self) -> None:
        """Remove this checkpoint, and those of the directory's other interrupted rankings."""
        for path in self.path.parent.glob(f"{_PREFIX}*.log"):
            path.unlink(missing_ok=True)


def encode_risk(risk: Risk) -> dict[str, Any]:
    """Return a risk as JSON values."""
    return {
        "sensors": risk.sensors,
        "value": risk.value,
        "std_error": risk.std_error,
        "sensor_cost": risk.sensor_cost,
        "no_monitoring": risk.no_monitoring,
        "false_alarms": [risk.false_alarm_rate, risk.false_alarm_std_error],
        "misses": [risk.miss_rate, risk.miss_std_error],
        "roc_curve": [risk.roc.false_alarm_rate.tolist(), risk.roc.detection_rate.tolist()],
        "roc_area": [risk.roc.area, risk.roc.area_std_error],
        "batch_values": risk.batch_values.tolist(),
    }


def decode_risk(values: dict[str, Any]) -> Risk:
    """Return the risk that `encode_risk` converted."""
    false_alarm_rates, detection_rates = np.array(values["roc_curve"])
    return Risk(
        sensors=tuple(values["sensors"]),
        value=values["value"],
        std_error=values["std_error"],
        sensor_cost=values["sensor_cost"],
        no_monitoring=values["no_monitoring"],
        false_alarm_rate=values["false_alarms"][0],
        false_alarm_std_error=values["false_alarms"][1],
        miss_rate=values["misses"][0],
        miss_std_error=values["misses"][1],
        roc=Roc(false_alarm_rates, detection_rates, *values["roc_area"]),
        batch_values=np.array(values["batch_values"]),
    )
