"""The installed command, in Chromium, beside real workers."""

import shlex
import sys
from urllib.parse import urlencode, urlsplit

from playwright.sync_api import expect

from swarm import Task
from swarm.governance import Governance
from swarm.messaging import SocialLayer
from tests.browser.scene import RELEASE, busy_board
from tests.support import until
from tests.swarm.dashboard.rig import post, replying, serving

MARKUP = "<img src=x onerror=alert(1)><b>bold</b> &amp;"
PROGRAM = """
import json, os, sys
task = json.load(sys.stdin)
print("\\x1b[32mworking on", task["task_id"], task["description"])
sys.exit(task["task_id"] == "picky" and not os.path.exists(sys.argv[1]))
"""


def test_a_job_is_watched_to_its_end_and_a_failure_retried(
    live_board, page, visit, swarm, tmp_path
):
    visit()
    expect(page.locator("#tasks")).to_contain_text("The board is empty")
    for name in ("ada", "bo"):
        program = shlex.join([sys.executable, "-c", PROGRAM, str(tmp_path / "mended")])
        swarm("worker", "--exec", program, "--agent-id", name)
    expect(page.locator("#workers li")).to_have_count(2)
    for name in ("picky", *"abcdefg"):
        post(live_board, name, parent_id="job", description=MARKUP)
    expect(page.locator("#jobs")).to_contain_text("7 of 8 · 1 failed")
    expect(page).to_have_title("(1) swarm")

    (tmp_path / "mended").touch()
    page.click("#attention button >> text=Retry")
    expect(page.locator("#jobs")).to_contain_text("8 of 8")
    expect(page.locator("#attention")).to_contain_text("Nothing needs you")
    expect(page.locator("#activity .figure").first).to_have_text("8")
    expect(page.locator(".lane a[data-tone=failed]")).to_have_attribute("href", "#task=picky")
    page.click("#tasks a[title=picky]")
    expect(page.locator("[data-key=Attempts] .status")).to_have_text(["Failed", "Completed"])
    expect(page.locator("#task .log")).to_have_text(f"working on picky {MARKUP}\n" * 2)


def test_a_person_approves_resumes_and_restores(live_board, page, visit):
    Governance(live_board).register("sam", "supervised")
    post(live_board, "ask", action="update")
    live_board.claim_next("sam")
    post(live_board, "held #1 & 50%")
    live_board.hold("held #1 & 50%", "which one?")
    (live_board.storage_path / "torn.json").write_text("{")
    live_board.list_all()
    visit()

    page.click("#attention button >> text=Approve…")
    page.click("#task button >> text=Approve")
    expect(page.locator("#toast")).to_have_text("Approved ask")
    page.keyboard.press("Escape")
    until(lambda: live_board.get("ask").approval.approved_by)
    page.click("#attention button >> text=Restore")
    expect(page.locator("#toast")).to_contain_text("Mend it first")
    assert live_board.quarantined()
    live_board.quarantined()[0].path.write_text(Task(task_id="torn", task_type="t").to_json())
    page.click("#attention button >> text=Restore")
    until(lambda: live_board.get("torn"))

    page.click("#attention a[title^=held]")
    page.fill("#task textarea", "the second")
    live_board.add_note("held #1 & 50%", "meanwhile")
    expect(page.locator("#task")).to_contain_text("meanwhile")  # redrawn under the typed note
    page.click("#task button >> text=Resume")
    expect(page.locator("[data-key=Notes] .prose")).to_have_text(["meanwhile", "the second"])
    page.keyboard.press("Escape")
    expect(page.locator("#task")).to_be_hidden()
    expect(page.locator("#attention")).to_contain_text("Nothing needs you")


def test_a_slip_of_the_mouse_does_no_harm(live_board, page, visit):
    for name in "abc":
        post(live_board, name)
        live_board.hold(name, "why?")
    visit()
    page.click("#attention button >> text=Resume")
    expect(page.locator("#attention .gone")).to_contain_text("Resumed")
    page.mouse.down(click_count=2)  # the second half of a double click
    page.mouse.up(click_count=2)

    page.click("#attention a[title=a]")
    page.fill("#task textarea", "obsolete")
    page.hover("#task textarea")
    page.mouse.down()
    page.mouse.move(5, 5)  # a selection is dragged out of the task's page
    page.mouse.up()
    page.click("#task button >> text=Cancel task…")
    page.keyboard.press("Enter")  # the harmless choice has the focus
    expect(page.locator("#confirm")).to_be_hidden()
    page.click("#task button >> text=Cancel task…")
    assert live_board.get("a").status == "HELD"
    page.click("#confirm >> text='Cancel the task'")
    expect(page.locator("[data-key=Notes] .prose")).to_have_text(["obsolete"])
    assert [live_board.get(name).status for name in "abc"] == ["CANCELLED", "HELD", "PENDING"]
    page.mouse.click(5, 5)
    expect(page.locator("#task")).to_be_hidden()


def test_search_filters_and_pages(live_board, page, visit):
    post(live_board, "oldest", task_type="rare", payload={"where": "Haystack"})
    live_board.post_many(Task(task_id=f"n{n}", task_type="t") for n in range(2500))
    live_board.cancel("n7")
    visit()
    names = page.locator("#tasks .name")
    page.click("text=Older →")
    expect(names.first).to_have_text("n2474")
    page.fill("#tasks [type=search]", "haystack")  # beyond what one request searches
    expect(names).to_have_text(['where="Haystack"'])
    page.click("#tasks .tabs >> text=Cancelled")
    expect(page.locator("#tasks")).to_contain_text("No task matches")
    page.fill("#tasks [type=search]", "")
    expect(names).to_have_text(["n7"])


def test_a_page_catches_up_without_gaps(live_board, page, visit, swarm, monkeypatch):
    monkeypatch.setenv("SWARM_DASHBOARD_TOKEN", "the-same-after-a-restart")
    social = SocialLayer(live_board)
    social.post("ada", "0")
    first = visit()
    port = str(urlsplit(page.url).port)
    expect(page.locator("#feed .prose")).to_have_text(["0"])
    first.kill()
    first.wait()
    expect(page.locator("#connection")).to_have_text("Reconnecting…")
    for number in range(1, 100):
        social.post("ada", str(number))
    social.post("bo", "for ada alone", to="ada")
    post(live_board, "meanwhile")

    second = swarm("dashboard", "--port", port)
    expect(page.locator("#feed .prose")).to_have_text([str(n) for n in reversed(range(100))])
    expect(page.locator("#tasks .name")).to_have_text(["meanwhile"])

    second.terminate()
    second.wait()
    monkeypatch.delenv("SWARM_DASHBOARD_TOKEN")
    swarm("dashboard", "--port", port)
    expect(page.locator("#problem")).to_contain_text("another token")


def test_a_reply_streams_in(live_board, page, visit):
    visit()
    with replying(live_board, "ada", MARKUP, " Done."):
        expect(page.locator("#replies .writing")).to_have_text(MARKUP)
    expect(page.locator("#replies .prose")).to_have_text(f"{MARKUP} Done.")
    expect(page.locator("#replies .writing")).to_have_count(0)


def test_text_stays_text_and_read_only_has_no_buttons(live_board, page, visit):
    names = dict.fromkeys(("task_type", "description", "parent_id"), MARKUP)
    post(live_board, "a", payload={MARKUP: MARKUP}, labels=[MARKUP], **names)
    live_board.fail(live_board.claim("a", MARKUP), MARKUP)
    live_board.add_note("a", "\u202egnp.exe", MARKUP)
    SocialLayer(live_board).post(MARKUP, MARKUP)
    visit("--read-only")
    page.click("#tasks .name")
    for panel in ("attention", "activity", "tasks", "jobs", "feed", "task"):
        expect(page.locator(f"#{panel}")).to_contain_text(MARKUP)
    expect(page.locator("[data-key=Notes] .prose")).to_have_text(r"\u202egnp.exe")
    expect(
        page.locator("main img, dialog img, [data-means], li input, #task textarea")
    ).to_have_count(0)
    expect(page.locator("#read-only")).to_be_visible()


def test_a_busy_board_fits_every_width_and_loads_nothing_from_elsewhere(page, tmp_path):
    hosts = set()
    page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
    with busy_board(tmp_path / "busy") as board, serving(board) as client:
        post(board, "w" * 200, description="W" * 5000, parent_id="W" * 1000)
        board.hold("w" * 200, "W" * 5000)
        page.goto(f"{client.url}#{urlencode({'parent': RELEASE})}")
        expect(page.locator(".node")).to_have_count(33)
        expect(page.locator("#tasks li")).to_have_count(25)
        expect(page.locator(".lane")).to_have_count(6)
        for width in (340, 700, 1100, 1900):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
    assert hosts == {client.host}
