"""Patterns for how people write numbers, dates and missing values. They suit `re` and Arrow's RE2."""

import re
import string

# Cells that mean missing in any column that the user has not declared as text.
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "null", "<na>", "\\n", "(null)", "(blank)"}
    | {"?", ".", "-", "--", "\u2013", "\u2014"}
    | {"#n/a", "#na", "#null!", "#div/0!", "#value!", "#num!", "#ref!", "#name?"}
    | {"#spill!", "#calc!", "#field!", "#blocked!", "#connect!", "#busy!", "#unknown!", "#error!"}
    | {"#getting_data", "#external!", "#python!", "#timeout!"}
)
# Cells that mean missing among numbers. In a column of text, the added words are answers.
MISSING_NUMBER = MISSING | {"none", "nil", "missing", "unknown", "n.d.", "nd", "..", "...", "---"}
MISSING_NUMBER |= {f".{letter}" for letter in string.ascii_lowercase}  # as Stata writes them

GAPS = " \u00a0\u202f\u2009'\u2019"  # thousands separators, whatever the decimal mark
SIGNS = "$\u20ac\u00a3\u00a5\u20b9%"


def number_pattern(decimal: str) -> str:
    """The pattern of a whole cell that is a number with this decimal mark."""
    thousands = f"[{',' if decimal == '.' else '.'}{GAPS}]"
    symbol = f"(?:[{GAPS}]?[{SIGNS}][{GAPS}]?)?"
    integer_part = rf"(?:[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{2,3}})*{thousands}[0-9]{{3}}|[0-9]+)"
    exponent = "(?:[eE][-+\u2212]?[0-9]+)?"
    digits = rf"(?:{integer_part}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+){exponent}"
    sign = "[-+\u2212]?"
    amount = f"{symbol}{digits}{symbol}"
    return rf"^(?:{sign}{amount}|{symbol}{sign}{digits}|\({amount}\)|{amount}-|{sign}(?i:inf|infinity))$"


NUMBERS = {mark: re.compile(number_pattern(mark)) for mark in ".,"}

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
TIME = r"\d{1,5}:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[ap]\.?m\.?)?(?:\s?(?:z|[a-z]{3}|[-+]\d\d:?\d\d))?"
# A year with its quarter, month or ISO week, as in 1990Q1, Q1 1990, 1990M01 and 1990-W05.
PERIOD = r"\d{4}[- :/]?(?:q[1-4]|m\d\d?|w\d\d)|q[1-4][- /]?\d{4}"
MONTH_AND_YEAR = rf"{_MONTH}[- /]?\d\d"  # as spreadsheets write Jan-24, which may also be a day
_DAYS = (
    PERIOD,
    r"\d{4}([-/.])\d{1,2}\1\d{1,2}",
    r"\d{1,2}([-/.]) ?\d{1,2}\2 ?(?:\d\d|\d{4})",
    r"\d{4}[-/](?:0[1-9]|1[0-2])|(?:0?[1-9]|1[0-2])/\d{4}",
    rf"(?:\d{{1,2}}(?:st|nd|rd|th|\.)?[- /]?)?{_MONTH},?[- /]?\d{{2,4}}",
    rf"{_MONTH} \d{{1,2}}(?:st|nd|rd|th)?,? \d{{4}}|\d{{1,2}}[- ]{_MONTH}",
)
DATE = re.compile(rf"(?:[a-z]{{3,9}},? )??(?:{'|'.join(_DAYS)})(?:(?:t|,? +){TIME})?|{TIME}", re.I)

MEASUREMENT_UNIT = re.compile(
    r"[kcm\u00b5\u03bcn]?[mglsL](?:[23\u00b2\u00b3])?(?:/\w+)?|\u00b0[CF]?|%|[kM]?(?:Hz|W|Wh|Pa|B)"
    r"|in|ft|lbs?|oz|mph|h|hrs?|min|sec|days?|years?|yrs?|ppm|kcal|USD|EUR|GBP|[(\[].*[)\]]"
)
# How a line of prose above or below a table starts, and the label of a row that sums it up.
REMARK = re.compile(r"[#*\u00a9]|```|[^\W\d][\w ]{0,30}:(?:\s|$)|\(?\d+ rows?\b")
TOTAL = re.compile(
    r"(?:(?:grand |sub-?)?totals?(?: \(.*\))?|sum|mean|average|avg|median|min|max|sd|count):?", re.I
)


def is_number(cell: str) -> bool:
    return any(pattern.match(cell) for pattern in NUMBERS.values())
