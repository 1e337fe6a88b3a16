"""A result laid out once, and shown as text, Markdown or HTML with all that it quotes inert."""

import html
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from strop.display.text import inert, one_line

_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
# A code host makes mentions and links of these even when they are escaped.
_LINKED = re.compile(r"[@#]|:(?=\S)|www(?=\.)|\bGH(?=-)", re.IGNORECASE)
_LEFT = 'style="text-align: left"'


@dataclass(frozen=True)
class TableSection:
    """The columns numbered in `quoted` hold the text of data or of a model."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    quoted: Collection[int] = ()

    def text(self) -> str:
        cells = self._cells(40)
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
        return "\n  ".join([one_line(self.title, 200), *lines])

    def markdown(self) -> str:
        header, *rows = self._cells(120)
        lines = [
            map(_escaped, header),
            ["---"] * len(header),
            *(
                [(_code if n in self.quoted else _escaped)(cell) for n, cell in enumerate(row)]
                for row in rows
            ),
        ]
        body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return f"**{_escaped(self.title)}**\n\n{body}"

    def html(self) -> str:
        rows = (
            "".join(f"<{tag} {_LEFT}>{html.escape(cell)}</{tag}>" for cell in row)
            for n, row in enumerate(self._cells(200))
            for tag in ["td" if n else "th"]
        )
        return f"{_heading(self.title)}<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"

    def _cells(self, width: int) -> list[list[str]]:
        return [[one_line(cell, width) for cell in row] for row in (self.header, *self.rows)]


@dataclass(frozen=True)
class DiffSection:
    title: str
    lines: Sequence[str]

    def text(self) -> str:
        return "\n  ".join([one_line(self.title, 200), *self._shown()])

    def markdown(self) -> str:
        body = "\n".join(self._shown())
        fence = _fence(body, 3)
        return f"**{_escaped(self.title)}**\n\n{fence}diff\n{body}\n{fence}"

    def html(self) -> str:
        body = html.escape("\n".join(self._shown()))
        return f'{_heading(self.title)}<pre style="white-space: pre-wrap">{body}</pre>'

    def _shown(self, most: int = 12, width: int = 300) -> list[str]:
        lines = [inert(line[:width]) + "…" * (len(line) > width) for line in self.lines[:most]]
        left = len(self.lines) - most
        return lines + [f" … and {left:,} more lines"] * (left > 0)


@dataclass(frozen=True)
class Report:
    title: str
    facts: Sequence[tuple[str, str]] = ()
    sections: Sequence[TableSection | DiffSection] = ()

    def text(self) -> str:
        facts = self._facts()
        width = max((len(label) for label, _ in facts), default=0)
        lines = (f"{label:<{width}}  {text}" for label, text in facts)
        head = "\n  ".join([_fitted(self.title), *lines])
        return "\n\n".join([head, *(section.text() for section in self.sections)])

    def markdown(self) -> str:
        facts = (f"- **{_escaped(label)}**: {_escaped(text)}" for label, text in self._facts())
        parts = [f"### {_escaped(self.title)}", "\n".join(facts)]
        return "\n\n".join([*parts, *(section.markdown() for section in self.sections)])

    def html(self) -> str:
        facts = "".join(
            f"<tr><th {_LEFT}>{html.escape(label)}</th><td {_LEFT}>{html.escape(text)}</td></tr>"
            for label, text in self._facts()
        )
        head = f"<strong>{html.escape(_fitted(self.title))}</strong><table>{facts}</table>"
        sections = "".join(section.html() for section in self.sections)
        # Notebooks would otherwise read the text between two dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{head}{sections}</div>'

    def _facts(self) -> list[tuple[str, str]]:
        return [(_fitted(label, 80), _fitted(text)) for label, text in self.facts]


class Reported(ABC):
    """A result that prints, shows in a notebook, and renders as Markdown."""

    @abstractmethod
    def report(self) -> Report: ...

    def to_markdown(self) -> str:
        """For a pull-request comment. Quoted text cannot add markup, links or mentions."""
        return self.report().markdown()

    def __repr__(self) -> str:
        return self.report().text()

    def _repr_html_(self) -> str:
        return self.report().html()


def first_of(title: str, shown: int, total: int) -> str:
    """The title of a table that may be cut short."""
    return title if shown >= total else f"{title} (first {shown} of {total:,})"


def _fitted(text: str, width: int = 600) -> str:
    """One inert line. Text that is one already keeps its spaces, as a path must."""
    return text if text.isprintable() and len(text) <= width else one_line(text, width)


def _heading(title: str) -> str:
    return f"<p><strong>{html.escape(one_line(title, 200))}</strong></p>"


def _escaped(text: str) -> str:
    return _LINKED.sub("\\g<0>\u200b", _MARKUP.sub(r"\\\g<0>", one_line(text, 600)))


def _code(text: str) -> str:
    # Renderers disagree on whether an escaped bar inside code ends a table's cell.
    fence, text = _fence(text, 1), text.replace("|", "¦")
    padding = " " * ("`" in text)
    return text and f"{fence}{padding}{text}{padding}{fence}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
