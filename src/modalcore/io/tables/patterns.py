"""Regular expressions for the numbers, times and column names of text files.

Both Python's `re` and Arrow's RE2 use the patterns, so they keep to the syntax that the two share.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

MINUS = "\N{MINUS SIGN}"
MISSING = r"(?i:|[+-]?nan|na|n/a|#n/a|#nv|null|none|nat)"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d(?:\d\d)?|[A-Za-z]{3,9} \d\d?,? \d{4}"
)
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+|:\d{3})?))? ?(?P<half>[AaPp][Mm])?"
_ZONE = r"(?:Z|UTC|GMT|(?P<zone>[+-]\d\d):?(?P<zone_minute>\d\d)?)"
SEPARATED_TIME = rf"(?P<date>{_DATE})?(?:[T ,_]*{_CLOCK} ?{_ZONE}?)?"
# As in file names: 20240101_060000 or 2024-01-01_06-00-00. The groups are year to second, then the rest.
COMPACT_TIME = (
    r"((?:19|20)\d\d)[-_]?([01]\d)[-_]?([0-3]\d)[-_T ]([0-2]\d)[-_:.]?([0-5]\d)(?:[-_:.]?([0-5]\d))?"
    r"((?:\.\d+)?Z?)"
)
MINUTES_AND_SECONDS = r"\d\d?:\d\d[.,]\d+"
TIME = rf"(?:{SEPARATED_TIME}|{COMPACT_TIME}|{MINUTES_AND_SECONDS})"
SPREADSHEET_ERROR = r"#[A-Z/0]+[!?]"
# Looser than a valid number on purpose: "12 mm" or "(3.5)" must be reported, not skipped as text.
NUMERAL_START = rf"[(<>~$€£]? ?[-+{MINUS}]? ?[.,]?\d"
NUMERAL = rf"(?:{NUMERAL_START}.*|(?i:[+-]?inf(?:inity)?)|{SPREADSHEET_ERROR})"

THOUSANDS = {".": "[, '\u00a0\u202f]", ",": "[. '\u00a0\u202f]"}
_GROUPED = {mark: rf"[1-9]\d{{0,2}}(?:{groups}\d{{3}})+" for mark, groups in THOUSANDS.items()}
NUMBER = {
    mark: rf"[-+{MINUS}]?(?:(?:\d+|{_GROUPED[mark]})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eEdD][-+{MINUS}]?\d+)?"
    for mark in ".,"
}
# A spreadsheet evaluates a cell that starts with one of these characters, unless an apostrophe precedes
# it. Text that already has such apostrophes gets one more, so that the escape is reversible.
FORMULA_START = r"'*[=+\-@\t\r]"
_ESCAPED_FORMULA = re.compile(f"'{FORMULA_START}")
_NAME_AND_UNIT = re.compile(r"(.+?)\s*(?:\[(.*)\]|\(([^()]*[^\d()][^()]*)\))")


def detect_decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """Return the decimal mark that `cells` use, or None if all of them are ambiguous, as 1,234 is."""
    point_pattern = re.compile(NUMBER["."])
    comma_pattern = re.compile(NUMBER[","])
    ambiguous_marks = set()
    for cell in cells:
        if "." not in cell and "," not in cell:
            continue
        fits_point = bool(point_pattern.fullmatch(cell))
        if fits_point != bool(comma_pattern.fullmatch(cell)):
            return "." if fits_point else ","
        if fits_point:
            ambiguous_marks.update(set(cell) & set(".,"))
    # Locales with a decimal comma separate cells with semicolons.
    default_mark = "," if separator == ";" else "."
    return default_mark if ambiguous_marks <= {default_mark} else None


def escape_formula(text: str) -> str:
    """Return text that a spreadsheet will not evaluate as a formula."""
    return re.sub(f"^(?={FORMULA_START})", "'", text)


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formula` adds."""
    return cell[1:] if _ESCAPED_FORMULA.match(cell) else cell


def normalize_cell(cell: str) -> str:
    """Return a text cell unescaped, and with its accents composed."""
    return unicodedata.normalize("NFC", unescape_formula(cell))


def split_unit(label: str) -> tuple[str, str]:
    """Split "name [unit]" or "name (unit)". The unit is "" if the label has none."""
    match = _NAME_AND_UNIT.fullmatch(label) if label.endswith((")", "]")) else None
    return (match[1], match[2] or match[3] or "") if match else (label, "")


def split_units(header: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the names and units of header cells. A name keeps brackets that distinguish it from another."""
    labels = [" ".join(normalize_cell(cell).split()) for cell in header]
    pairs = list(map(split_unit, labels))
    name_counts = Counter(name for name, _ in pairs)
    names = [label if name_counts[name] > 1 else name for label, (name, _) in zip(labels, pairs, strict=True)]
    return names, [unit for _, unit in pairs]
