import os
import sys

import pytest
from hypothesis import settings

from strop.cli import main
from strop.runtime.calls.scope import defaults

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

PROVIDER_PREFIXES = ("OPENAI_", "AZURE_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "OPENROUTER_")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own folder, cache and logs, and sees no provider's settings."""
    for name in list(os.environ):
        if name.startswith((*PROVIDER_PREFIXES, "OLLAMA_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("STROP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("STROP_LOG_DIR", str(tmp_path / "logs"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(defaults, "llm", None)
    monkeypatch.setattr(defaults, "cache_dir", None)
    monkeypatch.setattr(defaults, "listeners", ())


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `strop WORDS...`, and gives its exit code, stdout and stderr."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["strop", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run
