import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.browser.chromium import chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


def _with_zero(constant):
    """A route's handler, which serves a script with one of its constants set to 0."""

    def serve(route):
        script = route.fetch()
        body, found = re.subn(rf"\b{constant} = [\d_]+", f"{constant} = 0", script.text())
        assert found == 1
        route.fulfill(response=script, body=body)

    return serve


@pytest.fixture
def page(browser):
    """A test fails if its page throws, or breaks its own content security policy.

    So that no test races with the page's timers, a message stays until the next, and a button that
    has just moved takes a click.
    """
    page, problems = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.route("**/notices.js", _with_zero("milliseconds"))
    page.route("**/actions.js", _with_zero("ERROR_SHOWN"))
    page.route("**/steady.js", _with_zero("SETTLING"))
    page.on("pageerror", problems.append)
    page.on("console", lambda said: "Content Security" in said.text and problems.append(said))
    yield page
    page.close()
    assert not problems


@pytest.fixture
def guarded(page):
    """The page refuses a click just after a move, as it does for people."""
    page.unroute("**/steady.js")


@pytest.fixture
def swarm(live_board):
    """Start a `swarm` command on the board. It is ended with the test."""

    @contextmanager
    def running(*arguments):
        command = [sys.executable, "-m", "swarm", "--board", live_board.storage_path, *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.terminate()
                process.send_signal(signal.SIGCONT)  # in case the test has stopped it

    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(running(*arguments))


@pytest.fixture
def visit(page, swarm):
    """Start the dashboard, and open the URL that it prints."""

    def start(*flags, **view):
        process = swarm("dashboard", *flags)
        page.goto(f"{process.stdout.readline().strip()}#{urlencode(view)}")
        expect(page.locator("#connection")).to_have_text("Live")
        return process

    return start
