"""The names and units by which a time column or variable is recognised."""

import functools
import re

from modalcore._core.names import normalize_label

_TIME_WORDS = (
    *("time", "timestamp", "zeit", "zeitstempel", "temps", "tiempo", "tempo", "tijd", "tid", "czas"),
    *("aika", "время", "时间", "時間", "시간"),
)
TIME_NAMES = (*_TIME_WORDS, "datetime", "t", "ts", "times", "elapsed", "epoch", "unix", "uptime", "x_value")
SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds", "sek", "sekunden"), 1.0),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "\N{GREEK SMALL LETTER MU}s", "usec", "usecs", "micros"), 1e-6),
    **dict.fromkeys(("microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nsec", "nsecs", "nanosec", "nanos", "nanosecond", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
_UNIT = "|".join(SECONDS_PER_UNIT)
_QUALIFIER = "elapsed|relative|rel|absolute|abs|unix|epoch|utc|sample|test|total"
_TIME_NAME = re.compile(
    rf"(?:{_QUALIFIER})?(?:{'|'.join(map(normalize_label, TIME_NAMES))})(?:{_QUALIFIER})?(?:in|/)?({_UNIT})?"
    rf"|(millis|micros|nanos|(?:milli|micro|nano)?seconds)(?:{_QUALIFIER})?"
)
_WORD = re.compile(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])")


@functools.lru_cache(maxsize=1 << 14)
def parse_time_name(name: str) -> str | None:
    """Return the unit in a time column's name: "ms" for "time_ms", "" for "time", None for other names."""
    match = _TIME_NAME.fullmatch(normalize_label(name))
    return (match[1] or match[2] or "") if match else None


@functools.lru_cache(maxsize=1 << 14)
def find_time_word(name: str) -> str | None:
    """As `parse_time_name`, but also for longer names with a word for time, such as "Data1_time_deck"."""
    unit = parse_time_name(name)
    if unit is not None:
        return unit
    words = [normalize_label(word) for word in _WORD.findall(name)]
    if words and words[-1] in SECONDS_PER_UNIT and len(words[-1]) > 1 and words[-1] != "min":
        return words[-1]
    if any(word in (*_TIME_WORDS, "elapsed", "uptime") for word in words):
        return "s" if words[-1] == "s" else ""
    return None


def get_seconds_per_unit(unit: str) -> float | None:
    """Return the length of a time unit such as "ms" in seconds, or None for any other unit."""
    return SECONDS_PER_UNIT.get(normalize_label(unit))
