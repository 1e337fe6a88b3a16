from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from strop.display.report import DiffSection, Report, TableSection

PIECES = [*"`|\\*_~<>[]()!#$& \na", "```", "@team", "<b>", "http://x.y", "www.x.y", "&#64;team"]


@given(st.lists(st.sampled_from(PIECES), min_size=1).map("".join))
def test_no_text_adds_markup_to_the_markdown(text):
    def parsed(text):
        said = f"a {text} z"
        table = TableSection(said, [said, "b"], [[said, said]], quoted=[0])
        report = Report(said, [(said, said)], [table, DiffSection(said, [f"+{said}"])])
        return MarkdownIt().enable(["table", "strikethrough"]).parse(report.markdown())

    def shape(tokens):
        return [(token.type, shape(token.children or [])) for token in tokens]

    tokens = parsed(text)
    assert shape(tokens) == shape(parsed("plain"))
    prose = " ".join(c.content for t in tokens for c in t.children or [] if c.type == "text")
    assert not any(live in prose for live in ("@team", "http://", "www."))


def test_a_fact_stays_on_its_line_and_a_path_keeps_its_spaces():
    report = Report("a\nb", [("log", "my  logs/a.jsonl"), ("error", "x\n\x1b[2J")])
    assert report.text() == "a b\n  log    my  logs/a.jsonl\n  error  x \\x1b[2J"
