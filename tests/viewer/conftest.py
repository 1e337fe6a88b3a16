import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import strop

COMMANDS = {
    "chromium": ("chromium", "chromium-browser", "google-chrome"),
    "firefox": ("firefox-esr", "firefox"),
}
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]


# Playwright's loop counts as running for as long as it is open, which would stop async tests.
@pytest.fixture(scope="module")
def browser():
    wanted = os.environ.get("STROP_TEST_BROWSER", "chromium")
    if not (path := next(filter(None, map(shutil.which, COMMANDS[wanted])), None)):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"The viewer's pages are tested in {wanted}, and there is none on PATH.")
    with sync_playwright() as playwright:
        if wanted == "firefox":  # this channel drives a stock build, over WebDriver BiDi
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=path)
        else:
            yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="module")
def tab(browser):
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    page.set_default_timeout(20_000)
    return page


@pytest.fixture
def page(tab):
    """A tab in which an uncaught error or a breach of the content policy fails the test."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda said: "Content Security" in said.text and faults.append(said.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


@pytest.fixture
def viewer(logs):
    with strop.view(logs, browser=False, wait=False) as running:
        yield running
