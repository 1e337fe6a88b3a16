"""Whether the text around a mention lets it stand as the answer.

A mention does not stand when it is part of a longer word, number or run of symbols, when it is
denied, or when it is one of several candidates. Each test reads a short stretch of canonical,
lower-case text on either side, so its time does not depend on the answer's length.
"""

import re
import unicodedata

from strop.scoring.text import CURRENCY, UNSPACED

REACH = 80
"""How many characters on each side can bear on a mention."""

_LETTER = rf"[^\W_{UNSPACED}]"
_HAN_DIGITS = "〇零一二三四五六七八九十百千万萬亿億两"

_is_unspaced = re.compile(f"[{UNSPACED}]").match
_is_number = re.compile(rf"[{CURRENCY}+-]*\d").match
_ends_in_number = re.compile(r"\d%?\Z").search
_is_option = re.compile(r"\(?[a-z]\)?").fullmatch

# non-toxic, 3/4, o'clock, f(x), -x, .net, !done; toxic-free, 3.14, can't, c++, 4%
_JOINED_BEFORE = re.compile(
    rf"(?:{_LETTER}(?:['′./@&+\\(\[{{]|_+)|[-^¬~!√\u200d][({{]?|(?<![.)\]\"'*])\.|\}}\{{"
    r"|\d\*+)\Z"
)
_JOINED_AFTER = re.compile(
    rf"(?:[-./@&\\]|_+){_LETTER}|'(?!s\b){_LETTER}|[+#%‰^♯♭′\u200d\U0001f3fb-\U0001f3ff]"
    r"|-(?![-\w>])|\*+\d"
)
_SYMBOL = r"[^\w\s.,:;!?\"'`*。]"
_SYMBOL_BEFORE = re.compile(rf"(?:{_SYMBOL} ?|!)\Z")
_SYMBOL_AFTER = re.compile(rf" ?{_SYMBOL}")

# Emphasis, quotes, brackets and tags, which say nothing themselves. The star of 2 * 3 stays.
_DRESSING = re.compile(
    rf"</?[a-z]\w*>|(?<![ *])\*+|\*+(?![ *])"
    rf"|[_`\"«»「」()\[\]{{}}{CURRENCY}]|(?<!\w)'|'(?!\w)"
)
# A spaced dash after a word is a pause, like a colon. After a number or a variable it is a minus.
_PAUSE = re.compile(r"(?<![\w\\])([^\W\d_]{3,}+) - ")
_OPERATOR = r"(?:[-+*/×÷^·x±]|\*\*|\\times|\\cdot|mod|to|plus|minus|times|divided\sby|out\sof)"
_SCALE = r"hundred|thousand|million|billion|trillion|dozen"
_QUANTITY_BEFORE = re.compile(
    rf"""(?: (?:[<≤≥≠±∓√∛~负負-]|(?<![-=>])>|[<>!]=|\\(?:[lgn]eq?|pm|sqrt))\ ?
    | \d(?:[,:]|\.\.+) | (?<!\w)— | &[lg]t;\ ?
    | \d%?\ ?{_OPERATOR}\ ? | (?<![a-z])[a-z]\ [+*/]\ | \d\ (?:and\ )?
    | \b(?:than(?:\ or\ equal\ to)?|at\ least|at\ most|(?<!adds\ )(?<!add\ )(?<!sums\ )up\ to
        |over|under|above|below|minus|negative|log|ln|sqrt|root\ of)\ )\Z""",
    re.VERBOSE,
)
_QUANTITY_AFTER = re.compile(
    rf"[,:]\d| ?{_OPERATOR} ?-?\d| \d| (?:{_SCALE}|percent|squared|cubed)\b|[{_HAN_DIGITS}]"
)
_NUMBER_WORD_BEFORE = re.compile(
    rf"\b(?:(?:twen|thir|for|fif|six|seven|eigh|nine)ty|{_SCALE}|minus|negative) \Z"
)
_NUMBER_WORDS = frozenset(("one", "two", "three", "four", "five", "six", "seven", "eight", "nine"))

_CLAUSE_END = re.compile(
    r"[.!?,;](?: |\Z)|(?<!not)[:\n]|(?<![!<>])=|[—。、]| - |,(?!\d)"
    r"|\b(?:but|(?<!not )(?<!n't )so|because|since|therefore|thus|hence|however|then|although"
    r"|though|and (?:the|it|he|she|they|we|i))\b"
)
_IDIOM = re.compile(r"\bno (?:doubt|question)|not only|none other than|(?<=not), [a-z ]{2,16},")
_NEGATION = re.compile(
    r"n't\b|\b(?:not|no|never|neither|nor|cannot|non|hardly|barely|unlikely|except"
    r"|(?:is|was|are|were|ai|do|does|did|ca|wo|would|could)nt|opposite of"
    r"|(?:rather|other) than|instead of|far from|nicht|keine?|pas|não|niet|не)\b"
)
_DOUBT = re.compile(
    r"(?:n't|not|never)(?: \w+ly)? (?:think|believe|say|feel|sure|true|the case|clear|mean)\b"
    r"|\bi doubt\b|\b(?:unlikely|false|untrue) that\b"
)
_COPULA = re.compile(r"\b(?:is|are|was|were|it's|equals)\b(?! not\b)")
_DENIED_BEFORE = re.compile(
    r"(?:(?:anything but|less than|nothing|without(?: an?| any| the)?|fails to be|\banti) "
    r"|\bnot\.\.\. ?|[≠¬] ?|!= ?"
    r"|[不没沒][是在有太很]?|[非无無未]|或者?|还是|還是|または)\Z"
)
_DENIED_AFTER = re.compile(
    r" (?:is|was)(?:(?:n't| not) (?:it|the|correct|right)| wrong| incorrect)\b"
    r"|ではな|ではありません|じゃな|不是|或|还是|還是|または"
)
_OR = r"(?:or|nor|and/or|versus|vs|oder|ou|или)"
_OR_BEFORE = re.compile(
    rf"""(?: (?<![\w-]){_OR}\.?,?
    (?: \ it\ (?:is|was|\w+\ be) | (?:\ (?!(?:is|are|was|were|equals)\b)[\w']+){{0,2}} ) \s
    | \w\ ?[/|]\ ? )\Z""",
    re.VERBOSE,
)
_OR_AFTER = re.compile(rf",? {_OR}(?![\w-])| ?[/|] ?\w")
# A guess that is repeated offers two candidates, as in "maybe yes, maybe no".
_GUESS = re.compile(r"\b(maybe|perhaps|possibly|sometimes|(?:could|might|may) be) ")
_AND_BEFORE = re.compile(r"(?:\band|&|\bas well as)(?: (?:also|an?|the))? \Z")
_AND_AFTER = re.compile(r" (?:and|&) (?!(?:it|this|that|here|i)\b)")
_OPTION_BEFORE = re.compile(r"(?<![\w'])(?:[a-z][,;] ?|[b-hj-z] |[a-z],? (?:and|&) )\Z")
_OPTION_AFTER = re.compile(r"(?:[,;] ?| |,? (?:and|&) )(?![ai] (?!and|or)\w)[a-z](?![\w'.-]?\w)")
_ARTICLE = re.compile(r"'| (?!(?:is|was|because|since|as|seems)\b)\w")
_NO_THING = re.compile(r" (?:doubt|question|idea|clue|one|longer|matter|problem|answer)\b")
_LIST_BEFORE = re.compile(r"\d[,;] \Z")
_LIST_AFTER = re.compile(r"[,;] -?\d+(?:\.\d+)?(?! (?!and|or)\w|\d)")
_DAY = re.compile(r"[a-z] \d\d?, \Z")


def stands(before: str, mention: str, after: str, alone: bool) -> bool:
    """Whether `mention` is asserted, whole. If it must stand `alone`, "x and y" asserts neither."""
    if _is_part(before, mention, after):
        return False
    if mention in ("a", "i") and _ARTICLE.match(after):
        return False
    if mention == "no" and _NO_THING.match(after):
        return False
    # "(a) (b)" is a list and "a b" may not be, which only shows while the brackets are there.
    if _is_option(mention) and re.search(r"\([a-z]\) ?\(?\Z", before):
        return False
    before, after = _PAUSE.sub(r"\1: ", _DRESSING.sub("", before)), _DRESSING.sub("", after)
    return not (
        _is_other_quantity(before, mention, after)
        or _is_denied(before, after)
        or _has_rival(before, mention, after, alone)
    )


def _is_part(before: str, mention: str, after: str) -> bool:
    """Whether it is only a piece of a word, a number or a run of symbols."""
    first, last = mention[0], mention[-1]
    if after and unicodedata.category(after[0])[0] == "M":
        return True
    if _run_together(before[-1:], first) or _run_together(after[:1], last):
        return True
    if not any(map(str.isalnum, mention)):
        return bool(_SYMBOL_BEFORE.search(before[-2:]) or _SYMBOL_AFTER.match(after))
    return bool(
        (not _is_unspaced(first) and _JOINED_BEFORE.search(before, len(before) - 4))
        or (not _is_unspaced(last) and _JOINED_AFTER.match(after))
    )


def _run_together(neighbour: str, edge: str) -> bool:
    if not neighbour:
        return False
    if _is_unspaced(neighbour) or _is_unspaced(edge):
        return neighbour in _HAN_DIGITS and edge in _HAN_DIGITS
    return neighbour == edge or unicodedata.category(neighbour)[0] in "LNM"


def _is_other_quantity(before: str, mention: str, after: str) -> bool:
    """Whether a sign, a bound, a range or a sum makes another number of it."""
    if mention in _NUMBER_WORDS:
        return bool(_NUMBER_WORD_BEFORE.search(before) or _QUANTITY_AFTER.match(after))
    return bool(
        (_is_number(mention) and _QUANTITY_BEFORE.search(before, len(before) - 20))
        or (_ends_in_number(mention) and _QUANTITY_AFTER.match(after))
    )


def _is_denied(before: str, after: str) -> bool:
    if _DENIED_BEFORE.search(before, len(before) - 16) or _DENIED_AFTER.match(after):
        return True
    if not (_NEGATION.search(before) or _DOUBT.search(before)):
        return False
    clause = _CLAUSE_END.split(_IDIOM.sub("", before))[-1]
    # In "the bird that cannot fly is the kiwi", the negation ends at "is".
    return bool(_DOUBT.search(clause) or _NEGATION.search(_COPULA.split(clause)[-1]))


def _has_rival(before: str, mention: str, after: str, alone: bool) -> bool:
    """Whether another candidate is offered beside it."""
    if _OR_BEFORE.search(before, len(before) - 32) or _OR_AFTER.match(after):
        return True
    if (guess := _GUESS.search(before, len(before) - 10)) and guess.end() == len(before):
        sentence = re.split(r"[.!?\n]", before)[-1] + re.split(r"[.!?\n]", after)[0]
        if len(_GUESS.findall(sentence)) > 1:
            return True
    if _is_option(mention):
        if _OPTION_BEFORE.search(before, len(before) - 8) or _OPTION_AFTER.match(after):
            return True
    elif alone and _is_number(mention):
        is_year = len(mention) == 4 and _DAY.search(before)
        if (_LIST_BEFORE.search(before[-3:]) and not is_year) or _LIST_AFTER.match(after):
            return True
    return alone and bool(_AND_BEFORE.search(before, len(before) - 16) or _AND_AFTER.match(after))
