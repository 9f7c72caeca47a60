"""Three days of hourly records of the example cantilever, damaged from the 45th hour."""

import pytest

from tests.reference.archive import write_cantilever_record


def write(directory):
    pytest.importorskip("pyuff")
    for hour in range(72):
        write_cantilever_record(directory / "archive", hour, severity=0.35 if hour >= 44 else 0)
