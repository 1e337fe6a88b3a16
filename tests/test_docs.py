"""Every Python block of the docs runs, and prints what the page says it does.

A page's real model is answered from its recording. To record new replies, start Ollama and run
`STROP_RECORD=1 pytest tests/test_docs.py -k PAGE`.
"""

import doctest
import re
import shutil
import sys
import types
from pathlib import Path

import pytest
from msgspec.structs import replace

import strop
from strop.models.client import call_model
from strop.models.recorded import Recorded

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n*```text\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


class CachedRecording(Recorded):
    """The guides show what the cache does, so here it stands in front of the recording."""

    async def profile(self):
        return replace(await super().profile(), identity=f"{self.name} {self.settings}")


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.stem
)
def test_the_page_runs_as_written(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.setenv("STROP_LOG_DIR", "logs")
    real_chat = strop.chat

    def replaying(llm):
        plain = strop.recorded(llm, ROOT / "tests" / "recordings" / f"{page.stem}.jsonl")
        return CachedRecording(llm, plain.path, plain.record)

    def chat(name, **options):
        llm = real_chat(name, **options)
        return replaying(llm) if name.startswith(("ollama/", "local/")) else llm

    def call_recorded(call, *request):
        """An app's own calls are answered from the recording too."""
        return call_model(replaying(call), *request)

    monkeypatch.setattr(strop, "chat", chat)
    monkeypatch.setattr("strop.models.capture.call.call_model", call_recorded)
    monkeypatch.syspath_prepend(tmp_path)
    guide = types.ModuleType("guide")
    monkeypatch.setitem(sys.modules, "guide", guide)
    text, wrong = page.read_text("utf-8"), []
    for block in BLOCK.finditer(text):
        code, shown = block.groups()
        line = text.count("\n", 0, block.start(1))
        exec(compile("\n" * line + code, str(page), "exec"), vars(guide))
        printed = capsys.readouterr().out
        if shown is not None and not doctest.OutputChecker().check_output(shown, printed, LOOSELY):
            wrong.append(f"{page.name}:{line} shows\n{shown}but prints\n{printed}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_between_pages_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / (file or page.name)
        assert target.exists()
        titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
