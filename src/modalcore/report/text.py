"""Formatting of values for reports and the terminal."""

import math
import numbers
from typing import Any


def format_value(value: Any) -> str:
    """Format a number to four significant digits, a list with commas, and a missing value as a dash."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, numbers.Real):
        has_no_decimals = isinstance(value, int) or 1e3 <= abs(float(value)) < 1e9
        return f"{value:,.0f}" if has_no_decimals else f"{value:.4g}"
    if isinstance(value, (list, tuple)):
        return ", ".join(map(format_value, value))
    return str(value)
