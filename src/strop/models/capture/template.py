"""An app's prompt with its placeholders: finding it in a request, and putting another there.

strop renders nothing. It reads what the app put in each placeholder, and carries that over.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from strop.runtime.errors import InputError

Syntax = Literal["jinja", "format", "plain", "unknown"]
"""How the app fills a prompt in. In a `plain` one, braces that are no placeholder stay as they
are. With `unknown`, nothing in the prompt shows what would become of them."""

_FIELD = r"\{[^\W\d][\w.\[\]]*(?:![rsa])?(?::[^{}\s]*)?\}"
_JINJA = re.compile(r"\{\{-?\s+[^\W\d][\w.]*\s*(?:-?\}\}|[|(\[]|(?:if|or) )|\{%[-+]?\s*\w|\{#\s")
# Jinja may drop the space around a statement or a comment, so that counts as part of it.
_TAGS = {
    "jinja": re.compile(
        r"(?<!\s)\s*+\{[%#].*?[%#]\}\s*|(?:(?<!\s)\s*+(?=\{\{-))?\{\{.*?\}\}(?:(?<=-\}\})\s*)?",
        re.S,
    ),
    "format": re.compile(rf"\{{\{{|\}}\}}|{_FIELD}"),
    "plain": re.compile(_FIELD),
}
_OPENS = re.compile(
    r"\{%[-+]?\s*(?:(end)|(?:for|if|macro|call|filter|block|raw|with|autoescape)\b|set\b[^=]*%\})"
)
# What looks like a placeholder, unless it hangs on a word, as in LaTeX's x^{n}.
_INVENTED = rf"(?<![\w^}}])(?:\{{\{{ *\w+ *\}}\}}|{_FIELD})"
_MARGIN = " \t\r\n\ufeff"


class Template:
    """`tags` are a text's placeholders, and `literals` what is sent before, between and after.

    A Jinja block, from its opening to its end, is one placeholder.
    """

    def __init__(self, text: str, syntax: Syntax | None = None) -> None:
        self.text, self.syntax = text, syntax or _syntax_of(text)
        core = text.strip(_MARGIN)
        self.lead, _, self.trail = text.partition(core) if core else ("", "", text)
        self.tags: list[str] = []
        self.literals = [""]
        at = depth = 0
        for found in _TAGS.get(self.syntax, _TAGS["plain"]).finditer(core):
            between, tag, at = core[at : found.start()], found[0], found.end()
            if depth:
                self.tags[-1] += between + tag
            elif tag in ("{{", "}}"):
                self.literals[-1] += between + tag[0]
            else:
                self.literals[-1] += between
                self.tags.append(tag)
                self.literals.append("")
            if opens := _OPENS.match(tag.lstrip()):
                depth = max(0, depth + (-1 if opens[1] else 1))
        self.literals[-1] += core[at:]
        self.names = list(map(_name, self.tags))
        # Jinja drops a file's last line break, so one that follows a block is the block's own.
        in_block = self.syntax == "jinja" and core.endswith("%}")
        self._sent_trail = self.trail.removesuffix("\n") if in_block else self.trail

    @property
    def listed(self) -> str:
        return ", ".join(dict.fromkeys(map(str.strip, self.tags)))

    def fill(self, values: Mapping[str, str]) -> str:
        pieces = zip(map(values.__getitem__, self.names), self.literals[1:], strict=True)
        return self.literals[0] + "".join(value + literal for value, literal in pieces)

    def conform(self, text: str, *, proposed: bool = False) -> str | None:
        """`text`, spelled so that the app fills it in as strop does, or `None` if it cannot be.

        If a model `proposed` it, a placeholder that it lost is put back at the end with its label,
        and braces that may be an invented one are not taken for text.
        """
        spelled = dict(zip(self.names, self.tags, strict=True))
        if proposed:  # a model that answers in JSON tends to change the quotes
            own = {_loosely(tag): tag.strip() for tag in self.tags}
            text = re.sub(
                r"\{\{.*?\}\}",
                lambda tag: tag[0] if tag[0] in self.text else own.get(_loosely(tag[0]), tag[0]),
                text,
            )
        for name, tag in spelled.items():  # a model may write it in the other syntax
            if name.isidentifier():
                written = rf"(?<!\{{)(?:\{{\{{ *{name} *\}}\}}|\{{{name}\}})(?!\}})"
                if tag not in text:
                    text = re.sub(written, tag.replace("\\", r"\\"), text)
        if proposed and self.syntax == "unknown":  # the app may choke on braces, but not on these
            kept = "|".join([*map(re.escape, self.tags), _INVENTED])
            text = re.sub(f"({kept})|[{{}}]", lambda m: m[1] or "()"[m[0] == "}"], text)
        unescaped = self.syntax == "format" and _has_lone_braces(text)
        new = Template(text, "plain" if unescaped else self.syntax)
        stray = r"\{[{%#]" if self.syntax == "jinja" else "(?!)"
        if proposed:
            stray += "|[{}]" if self.syntax == "unknown" else r"|\{\s*\w+\s*\}"
        invented = {*re.findall(stray, "\n".join(new.literals))}
        invented -= {*re.findall(stray, "\n".join(self.literals))}
        if invented or not spelled.keys() >= set(new.names):
            return None
        literals = list(map(self._escaped, new.literals))
        tags = (spelled[name] for name in new.names)
        core = literals[0] + "".join(map(str.__add__, tags, literals[1:]))
        lost = [at for at, name in enumerate(self.names) if proposed and name not in new.names]
        for at in lost:
            before, tag = self._escaped(self.literals[at]), self.tags[at]
            if at - 1 in lost and "\n" not in before:  # the two were on one line
                core += before
            elif not re.match(r"\s*\n", tag):  # else it brings its own line break
                core += "\n" + before.rpartition("\n")[2]
            core += tag
        whole = self.lead + core.strip(_MARGIN) + self.trail
        # At an end of the text, or beside another, a block would not have the space that it had.
        return whole if set(Template(whole, self.syntax).tags) <= set(self.tags) else None

    def _escaped(self, literal: str) -> str:
        return re.sub("[{}]", r"\g<0>\g<0>", literal) if self.syntax == "format" else literal

    def find(
        self, text: str, known: Mapping[str, str]
    ) -> tuple[int, int, list[dict[str, str]]] | None:
        """Where in `text` it has been filled in, and the ways to read what with.

        `known` has the values that placeholders are likely to have.
        """
        literals, names = self.literals[:1], []
        for name, literal in zip(self.names, self.literals[1:], strict=True):
            if name in known:
                literals[-1] += known[name] + literal
            else:
                names.append(name)
                literals.append(literal)
        start = (
            text.find(literals[0]) if literals[0] else len(self.lead) * text.startswith(self.lead)
        )
        if start < 0 or not (spans := _split(text[start:], literals)):
            return self.find(text, {}) if len(names) < len(self.names) else None
        end = start + sum(map(len, [*literals, *spans[1:]]))
        if not names:
            return start, end, [dict(known)]
        # Where it can be, the prompt is taken to be the whole of the message.
        whole = text.removesuffix(self._sent_trail)
        end = max(end, len(whole)) if whole.endswith(literals[-1]) else end
        first = _split(text[start:end], literals, whole=True)[1:]
        mirrored = _split(
            text[start:end][::-1], [each[::-1] for each in literals[::-1]], whole=True
        )
        last = [value[::-1] for value in mirrored[:0:-1]]
        readings = [{**known, **dict(zip(names, each, strict=True))} for each in (first, last)]
        return start, end, [each for each in readings if self.fill(each) == text[start:end]]


def _split(text: str, literals: list[str], whole: bool = False) -> list[str]:
    """What comes before each of the literals, when each is taken as early as it can be."""
    at, found = 0, []
    for number, literal in enumerate(literals, 1):
        place = (
            len(text) - len(literal)
            if whole and number == len(literals)
            else text.find(literal, at)
        )
        if place < 0:
            return []
        found.append(text[at:place])
        at = place + len(literal)
    return found


def _name(tag: str) -> str:
    """`question` for `{question}` and `{{ question }}`. Anything more goes by its whole text."""
    simple = re.fullmatch(r"\{(\w+)\}|\{\{\s*(\w+)\s*\}\}", tag)
    return simple[1] or simple[2] if simple else " ".join(tag.split())


def _loosely(tag: str) -> str:
    return "".join(tag.replace("'", '"').split())


def _syntax_of(text: str) -> Syntax:
    fields = any(len(tag) > 2 for tag in _TAGS["format"].findall(text))
    if _JINJA.search(text) or (re.search(r"\{\{\w+\}\}", text) and not fields):
        return "jinja"
    if _has_lone_braces(text):
        return "plain"
    return "format" if re.search(r"\{\{|\}\}", text) else "unknown"


def _has_lone_braces(text: str) -> bool:
    return bool(re.search("[{}]", _TAGS["format"].sub("", text)))


@dataclass(frozen=True)
class Swap:
    """The prompt at `path`, as the app has it and as it is to be sent, during one call."""

    name: str
    path: str
    old: Template
    new: Template
    inputs: Mapping[str, str]
    saved: Template | None = None
    """What its file holds, if that has changed. The app may or may not have read it again."""

    @property
    def changes(self) -> bool:
        return self.new.text != self.old.text or self.saved is not None

    def apply(self, body: Any) -> Iterator[dict[str, str]]:
        """Change the prompt wherever a body has it, and yield what fills its placeholders."""
        for key, value in body.items() if isinstance(body, dict) else enumerate(body):
            if isinstance(value, list) or (isinstance(value, dict) and not _is_quoted(value)):
                yield from self.apply(value)
            elif isinstance(value, str) and value not in self.inputs.values():
                if not (found := self._find(value)):
                    continue
                start, end, readings = found
                if self.changes:
                    if len(texts := set(map(self.new.fill, readings))) != 1:
                        raise InputError(
                            f"Cannot tell what the app put in each placeholder of the prompt "
                            f"{self.name!r}. Give the function a parameter {self.name!r} for it."
                        )
                    body[key] = value[:start] + texts.pop() + value[end:]
                yield {name: each[name] for each in readings[:1] for name in self.old.names}

    def _find(self, text: str) -> tuple[int, int, list[dict[str, str]]] | None:
        # The longer goes first, since it may hold the other.
        olds = sorted(filter(None, (self.old, self.saved)), key=lambda old: -len(old.text))
        return next(filter(None, (old.find(text, self.inputs) for old in olds)), None)


def _is_quoted(part: Mapping[str, Any]) -> bool:
    """Whether a model or a tool said it, so that the app would send it the same with any prompt."""
    kinds = ("assistant", "model", "tool", "tool_result", "function_call_output")
    return part.get("role") in kinds or part.get("type") in kinds
