"""Reads the outputs in a model's reply, and refuses one that can be read in two ways.

Each message is written for the model, which is then asked for a repair.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from strop.runtime.errors import InvalidOutputError
from strop.runtime.messages import Message
from strop.signatures.signature import Outputs, Signature

_ONE_PLAIN_TEXT = re.compile(r'\{\s*+"\w++":\s*+"[^"\\]*+"\s*+\}')
_FENCE = re.compile(r"^```[a-zA-Z]*+[ \t]*+\r?\n(?=\s*+\{)", re.MULTILINE)
# An escape that may be a backslash the model did not double, as in LaTeX. Tabs and line breaks
# are usual before a word, so those count only where they spell a command or a Windows path.
_DOUBTFUL_ESCAPE = re.compile(
    r"""\\(?:
        [bfr][a-zA-Z]+
      | (?<!\\[nt]\\)t(?:imes|ext[a-z]{0,4}|heta|anh?|au|op?|ilde|frac|riangle|herefore)(?![a-zA-Z])
      | n(?:eq|abla|otin|[lg]eq|mid|ewline)(?![a-zA-Z])
      | (?<=[$\ ]\\)(?<!\$\$\\)n(?:u|e|eg|ot)(?![a-zA-Z.)])(?=[^$\\]{0,80}\$)
      | (?<=\b[C-H]:\\)(?:t[a-z]+|n[a-z]\w*+(?=(?:\\n[a-z]\w*+)*+(?:\\t[a-z]|\.[a-z]{2}|//)))
    )""",
    re.VERBOSE,
)
# Most words after the object explain it, and a repair for each of those would double the bill.
_RETRACTION = re.compile(
    r"(?:^|[.!?] )[^\w\n]{0,8}(?:(?:(?:but|oh|hmm),? )?(?:wait|actually|no|sorry)[,.!:…—]"
    r"|oops|correction\b|on second thought|scratch that|I meant|my mistake|I made an? (?:mis|err)"
    r"|(?:that|this)(?: is|'s| was) (?:wrong|incorrect|not right))",
    re.IGNORECASE | re.MULTILINE,
)


class _Numeral(str):
    """A number as the model wrote it."""

    __slots__ = ()


def read_reply(signature: Signature[Outputs], reply: str, turns: Iterable[Message]) -> Outputs:
    """The outputs in a reply to `turns`. They may follow thoughts, or sit in a code fence."""
    if _ONE_PLAIN_TEXT.fullmatch(reply):  # the commonest reply, which has only one reading
        return signature.parse_outputs(reply)
    if not (reply.startswith("{") and reply.endswith("}")):
        shown = "\n".join(turn.content for turn in turns if turn.role != "assistant")
        reply = _unwrap(reply.strip(), signature.outputs, shown)
    outputs = signature.parse_outputs(reply)
    if "\\" in reply and (escape := _DOUBTFUL_ESCAPE.search(reply.replace("\\\\", "//"))):
        raise InvalidOutputError(
            f"In JSON, {escape[0]:.20} begins with a control character. Write a backslash as two, "
            f"\\{escape[0]:.20}, or a control character by its code, as in \\u0009."
        )
    _check_unaltered(_as_written(reply), outputs)
    return outputs


def _unwrap(reply: str, names: Iterable[str], shown: str) -> str:
    """The JSON object in `reply`, unless the words around it may be quoting it."""
    thinks = reply.startswith("<think>")  # some servers put this tag in the prompt instead
    if thinks or not (reply.startswith(("{", "```")) or "</think>" in shown):
        _, closed, after = reply.partition("</think>")
        if closed:
            reply = after
        elif thinks:  # it never stopped thinking, so nothing is an answer
            return reply
    fence = _FENCE.search(reply)
    start = reply.find("{", fence.end() if fence else 0)
    stop = reply.rfind("\n```") if fence else -1
    end = reply.rfind("}", 0, stop if stop > start else len(reply)) + 1
    if not 0 <= start < end:
        return reply
    prose = reply[: fence.start() if fence else start] + reply[end:]
    key = re.compile(rf"""["'](?:{"|".join(map(re.escape, names))})\\*+["']\s*+:""")
    mid_sentence = re.match(r"[^\w\n]*+\w", reply[end:])
    if mid_sentence or key.search(prose) or (re.search(r"\w", prose) and key.search(shown)):
        raise InvalidOutputError("It has other text, so its JSON object may be a quotation.")
    if _RETRACTION.search(reply[end:]):
        raise InvalidOutputError("The text after its JSON object may correct it.")
    return reply[start:end]


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        for name, value in pairs:
            if value != values[name]:
                raise InvalidOutputError(f"It gives two values for {name!r:.80}.")
    return values


_as_written = json.JSONDecoder(object_pairs_hook=_without_conflicts, parse_float=_Numeral).decode


def _check_unaltered(written: Any, read: Any) -> None:
    """Refuse what lost its meaning in taking a field's type: 3.10 as "3.1", or true as 1."""
    if type(written) is dict:
        fields = read if isinstance(read, dict) else getattr(read, "__dict__", {})
        for name, value in written.items():
            if type(value) is not str:
                _check_unaltered(value, fields.get(name))
    elif type(written) is list and isinstance(read, list | tuple):
        for pair in zip(written, read, strict=False):
            _check_unaltered(*pair)
    elif type(written) is _Numeral and isinstance(read, str) and read != written:
        raise InvalidOutputError(f'{written:.40} is for a text field. Write it as "{written:.40}".')
    elif type(written) is bool and type(read) in (int, float):
        raise InvalidOutputError(f"A number is needed, not {json.dumps(written)}.")
