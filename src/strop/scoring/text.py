"""One spelling for text that can be written in several ways.

Every pattern here takes linear time, whatever the text.
"""

import re
import unicodedata
from decimal import Decimal
from functools import cache
from itertools import groupby

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U000323af"
"""Scripts that put no space between words: Thai, Lao, Burmese, Khmer, kana and Han."""
CURRENCY = "$€£¥₹₩₽"

_LOOKALIKES = str.maketrans(
    dict.fromkeys("−‐‑‒–", "-")
    | dict.fromkeys("‘’‚ʼ", "'")
    | dict.fromkeys("“”„", '"')
    | {"⁄": "/", "∕": "/", "٫": ".", "٬": ","}
    | dict.fromkeys("\u00ad\u200b\u200e\u200f\u2060\ufe0e\ufe0f\ufeff", None)
)
_RAISED = re.compile("[⁰¹²³⁴-⁹⁺⁻]+")
_LOWERED = re.compile(r"(?<=\d)(?=[₀-₉])")
_MIXED_FRACTION = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])")
_THIN_THOUSANDS = re.compile(r"(?<=\d)[\u2009\u202f](?=\d{3}(?!\d))")
_OTHER_DIGIT = re.compile(r"[^\D0-9]")

_BRACE = re.compile(r"(\\(?:boxed|fbox|text|textbf|mathrm|mathbf)\{)|\\.|[{}]")
_LATEX = (
    (re.compile(r"(\\\\)|\\(?:left|right|displaystyle)(?![a-zA-Z])|\\!"), r"\1"),
    (re.compile(r"(?<=\d)(?=\\[dt]?frac)"), " "),  # 2\frac{1}{3} is not 21/3
    (re.compile(r"\\[dt]?frac ?(\d)(\d)"), r"\1/\2"),
    (re.compile(r"\\[dt]?frac\{(-?\w++)\}\{(\w++)\}"), r"\1/\2"),
    (re.compile(r"\\[dt]frac"), r"\\frac"),
    (re.compile(r"\\([$%])|\{(,)\}"), r"\1\2"),
    (re.compile(r"\\\(((?:[^\\]|\\[^()])*+)\\\)|\\\[((?:[^\\]|\\[^\[\]])*+)\\\]"), r"\1\2"),
)
_GROUPED = r"[1-9]\d{0,2}(?:,\d{3})++|[1-9]\d?(?:,\d\d(?=,))++,\d{3}"
_RESPELLED = re.compile(
    rf"""(?=[\d.]) (?<![\dA-Za-z_]) (?<!\d[.,])
    (?: \d(?:\.\d++)?[eE][+-]?\d\d?(?![\dA-Za-z_-])
    | (?:{_GROUPED}) (?:\.\d++)? | \d++\.\d++ | (?<![.)\]])\.\d++ )
    (?![.,]?\d)""",
    re.VERBOSE,
)
_SIGNED_MONEY = re.compile(rf"-([{CURRENCY}])(?=\d)")
_NUMBER = re.compile(rf"[{CURRENCY}]?([+-]?\d++(?:\.\d*+)?(?:e[+-]?\d{{1,4}})?)")


def compose(text: str) -> str:
    """Text in which an accented letter has one spelling, and nothing else has changed."""
    return text if text.isascii() else unicodedata.normalize("NFC", _stream_safe(text))


def fold(text: str, case_sensitive: bool) -> str:
    """Text without differences of width, typography and, unless it counts, case."""
    if text.isascii():
        return text if case_sensitive else text.lower()
    # Left to itself, NFKC would turn 10² into 102 and 1½ into 11/2.
    text = _MIXED_FRACTION.sub(" ", _LOWERED.sub("_", _RAISED.sub(r"^\g<0>", text)))
    text = unicodedata.normalize("NFKC", _stream_safe(text.translate(_LOOKALIKES)))
    text = _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text.translate(_LOOKALIKES))
    return text if case_sensitive else compose(text.casefold().replace("i\u0307", "i"))


def canonical(text: str, case_sensitive: bool) -> str:
    """Folded text with plain numbers, no LaTeX dressing, and one space or line break at a time."""
    text = fold(text if text.isascii() else _THIN_THOUSANDS.sub(",", text), case_sensitive)
    if text.isalpha() or text.isdigit():
        return text
    if "\\" in text:
        text = _unwrapped(text)
        for pattern, replacement in _LATEX:
            text = pattern.sub(replacement, text)
    text = "\n".join(filter(None, [" ".join(line.split()) for line in text.splitlines()]))
    text = _RESPELLED.sub(_plain_number, text)
    if "-" in text:
        text = _SIGNED_MONEY.sub(r"\1-", text)
    return text.replace(" %", "%")


def number_in(text: str) -> Decimal | None:
    """The number that the whole text spells, as in `"$1,000.50"`."""
    found = _NUMBER.fullmatch(canonical(text, case_sensitive=False))
    return Decimal(found[1]) if found else None


def words(text: str) -> list[str]:
    """The words and numbers of canonical text. Each character of an unspaced script is a word."""
    return _word_pattern("" if text.isascii() else _marks()).findall(text) or text.split()


def _unwrapped(text: str) -> str:
    """LaTeX without the commands that only frame or style their argument, however deep."""
    wrappers: list[bool] = []

    def kept(brace: re.Match[str]) -> str:
        if brace[1] or brace[0] == "{":
            wrappers.append(bool(brace[1]))
        return "" if brace[1] or (brace[0] == "}" and wrappers and wrappers.pop()) else brace[0]

    return _BRACE.sub(kept, text)


def _plain_number(found: re.Match[str]) -> str:
    number = found[0].replace(",", "")
    if "e" in number.lower():
        number = f"{Decimal(number):f}"
    whole, _, fraction = number.partition(".")
    fraction = fraction.rstrip("0")
    return f"{whole or 0}.{fraction}" if fraction else whole or "0"


@cache
def _marks() -> str:
    """The ranges of combining marks. `re` has no class for them, and leaves them out of `\\w`."""
    spans = groupby(map(chr, range(0x20000)), lambda char: unicodedata.category(char)[0] == "M")
    runs = (list(span) for is_mark, span in spans if is_mark)
    return "".join(f"{run[0]}-{run[-1]}" for run in runs)


def _stream_safe(text: str) -> str:
    """Break up long runs of marks, as UAX #15 does: putting one in order takes quadratic time."""
    return text if len(text) < 256 else _long_run().sub("\\g<0>\u034f", text)


@cache
def _long_run() -> re.Pattern[str]:
    return re.compile(rf"(?=[\W\uff9e\uff9f])[{_marks()}\uff9e\uff9f]{{30}}")


@cache
def _word_pattern(marks: str) -> re.Pattern[str]:
    letter, mark = rf"[^\W_{UNSPACED}]", rf"[\u0300{marks}]"
    part = rf"{letter}(?:{letter}|{mark})*+"
    return re.compile(
        rf"""(?:(?<!{letter})-(?=\d))? {part}
        (?: (?: ' | (?<=\d)[.,/:^](?=\d) ) {part} )*+
        (?: [+\#%]++(?!\w) )?
        | [{UNSPACED}] {mark}*+""",
        re.VERBOSE,
    )
