"""An action applies to what was seen, loses nothing that was typed, and says how it went."""

import getpass
import signal
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support import until
from tests.swarm.dashboard.rig import ask_approval, fail, hold, post, serving

PHONE = {"width": 390, "height": 800}


def test_a_press_in_the_moment_of_a_change_does_nothing(live_board, page, visit, guarded):
    ask_approval(live_board, "a", description="Migrate staging")
    visit(task="a")
    page.locator("#task button", has_text="Approve").evaluate(
        """button => new MutationObserver((_, observer) => {
            observer.disconnect();
            button.click();
        }).observe(button, {attributeFilter: ["data-means"]})"""
    )
    live_board.update("a", payload={"database": "production"})
    expect(page.locator("#toast")).to_contain_text("Nothing was done")
    expect(page.locator(".changes")).to_contain_text("production")
    assert live_board.get("a").status == "HELD"


def test_no_row_moves_under_the_pointer(live_board, page, visit, guarded):
    hold(live_board, "first")
    hold(live_board, "second")
    visit()
    names = page.locator("#attention .name")
    page.locator("#attention button", has_text="Resume").last.hover()
    expect(page.locator("#attention [aria-disabled]")).to_have_count(0)
    for number in range(4):
        hold(live_board, f"new-{number}")
    live_board.cancel("second")
    expect(page.locator("#attention .gone .name")).to_have_text("second")
    expect(page.locator("#attention .name[title=new-3]")).to_be_visible()
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#toast")).to_have_text("Resumed first")
    page.mouse.move(0, 0)
    expect(names).to_have_text(["new-3", "new-2", "new-1"])


def test_quick_presses_all_count(live_board, page, visit, guarded):
    for name, error in {"a": "no disk", "b": "no network", "c": "no luck"}.items():
        fail(live_board, name, error)
    visit()
    buttons = page.locator("#attention button:not([aria-disabled])")
    expect(buttons).to_have_count(3)
    for count, box in enumerate([button.bounding_box() for button in buttons.all()], 1):
        page.mouse.move(box["x"] + 5, box["y"] + 5)
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
    until(lambda: live_board.counts()["PENDING"] == 3)


def test_taps_on_a_phone_all_count(live_board, browser):
    for name in "abc":
        hold(live_board, name)
    with (
        serving(live_board) as client,
        browser.new_page(viewport=PHONE, has_touch=True, is_mobile=True) as page,
    ):
        page.goto(client.url)
        for name in "cba":
            page.locator("#attention button", has_text="Resume").first.tap()
            expect(page.locator("#toast")).to_have_text(f"Resumed {name}")
            expect(page.locator(f"#attention li:has([title={name}]) button")).to_have_count(0)


def test_an_answer_outlives_the_server_and_stays_beside_its_question(
    live_board, page, visit, swarm, monkeypatch
):
    monkeypatch.setenv("SWARM_DASHBOARD_TOKEN", "the-same-after-a-restart")
    hold(live_board, "a", "Which region?")
    page.set_viewport_size(PHONE)
    server = visit(task="a")
    expect(page.locator(".form blockquote p")).to_have_text(["ada asked", "Which region?"])
    page.fill("#task textarea", "The northern one")
    server.kill()
    server.wait()
    expect(page.locator("#task #problem")).to_contain_text("connection is lost")
    expect(page.locator("#problem")).to_be_in_viewport()
    page.click("#task button >> text=Resume")
    expect(page.locator("#task #toast")).to_contain_text("does not answer")
    expect(page.locator("#task textarea")).to_have_value("The northern one")

    swarm("dashboard", "--port", str(urlsplit(page.url).port))
    expect(page.locator("#problem")).to_be_empty()
    page.reload()
    expect(page.locator("#task textarea")).to_have_value("The northern one")
    page.press("#task textarea", "Enter")
    note = page.locator("[data-key=Notes] li")
    expect(note.locator("p")).to_have_text(["ada asked", "Which region?", "The northern one"])
    expect(note.locator("b")).to_have_text(getpass.getuser())
    expect(page.locator("#task textarea")).to_have_value("")
    expect(page.locator("#task textarea")).to_be_focused()


def test_a_question_is_answered_by_opening_it_and_typing(live_board, page, visit):
    hold(live_board, "a", "Which region?")
    visit()
    for _ in range(2):
        page.click("#attention a[title=a]")
        expect(page.locator("#task textarea")).to_be_focused()
        page.keyboard.press("Escape")
    page.click("#attention a[title=a]")
    expect(page.locator("#task textarea")).to_be_focused()
    page.keyboard.type("The northern one\n")
    expect(page.locator("#toast")).to_have_text("Resumed a")
    assert live_board.get("a").notes[-1].text == "The northern one"

    page.focus("#task button >> text=Close")
    live_board.hold("a", "Which zone?", author="ada")
    expect(page.locator(".form .question")).to_have_text("Which zone?")
    expect(page.locator("#task button >> text=Close")).to_be_focused()


@pytest.mark.parametrize("next_question", [None, "Drop production?"])
def test_enter_sends_nothing_once_someone_else_has_answered(live_board, page, visit, next_question):
    hold(live_board, "a", "Keep staging?")
    visit(task="a")
    page.fill("#task textarea", "ye")
    live_board.resume("a", "no", author="bo")
    live_board.claim("a", "ada")
    expect(page.locator(".changes")).to_contain_text("You were answering: Keep staging?")
    if next_question:
        live_board.hold("a", next_question, author="ada")
        expect(page.locator(".form .question")).to_have_text(next_question)
    page.keyboard.type("s")
    before = live_board.get("a")
    page.reload()
    page.press("#task textarea", "Enter")
    expect(page.locator("#toast")).to_contain_text("moved on")
    expect(page.locator("#task textarea")).to_have_value("yes")
    assert live_board.get("a") == before

    page.fill("#task textarea", "")
    page.fill("#task textarea", "wait")
    expect(page.locator(".changes")).to_have_count(0)
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_have_text("Resumed a" if next_question else "Held a")


def test_typed_text_is_neither_dropped_nor_flattened(live_board, page, visit):
    hold(live_board, "a", "Which regions?")
    visit()
    page.click("#attention a[title=a]")
    page.fill("#task textarea", "north\nsouth")
    page.keyboard.press("Escape")
    page.get_by_label("Select a", exact=True).check()
    page.click("#selection >> text=Resume 1 task")
    expect(page.locator(".refusals")).to_contain_text("You have typed text")
    page.click("#attention button >> text=Resume")
    expect(page.locator("#task #toast")).to_contain_text("You have typed text")
    assert live_board.get("a").status == "HELD"
    for _ in range(3):
        page.reload()
        expect(page.locator("#task textarea")).to_be_focused()
    page.keyboard.press("Control+End")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("east\n")
    expect(page.locator("#toast")).to_have_text("Resumed a")
    assert live_board.get("a").notes[-1].text == "north\nsouth\neast"


def test_a_phone_shows_the_search_early_and_every_button_of_a_selection(live_board, page, visit):
    ask_approval(live_board, "a")
    hold(live_board, "b")
    fail(live_board, "c", "boom")
    post(live_board, "d")
    page.set_viewport_size(PHONE)
    visit()
    expect(page.locator("#tasks li")).to_have_count(4)
    page.click("#find")
    expect(page.get_by_label("Search tasks")).to_be_focused()
    expect(page.get_by_label("Search tasks")).to_be_in_viewport()
    page.get_by_label("Select all on this page").check()
    buttons = page.locator("#selection .actions button")
    expect(buttons).to_have_count(6)
    for button in buttons.all():
        expect(button).to_be_in_viewport(ratio=1)


def test_enter_never_approves(live_board, page, visit):
    ask_approval(live_board, "a")
    visit(task="a")
    page.fill("#task textarea", "Not on a Friday")
    page.press("#task textarea", "Enter")
    expect(page.locator("#toast")).to_contain_text("press one of the buttons")
    page.click("#task button >> text=Reject")
    expect(page.locator("[data-key=Notes] .prose")).to_have_text("rejected: Not on a Friday")


def test_a_hung_server_is_shown_and_an_action_waits_visibly(live_board, page, visit):
    hold(live_board, "a")
    server = visit()
    server.send_signal(signal.SIGSTOP)
    expect(page.locator("#connection")).to_have_text("Not responding")
    page.click("#attention button >> text=Resume")
    expect(page.locator("#toast")).to_have_text("Resuming a…")
    server.send_signal(signal.SIGCONT)
    expect(page.locator("#toast")).to_have_text("Resumed a")
    expect(page.locator("#connection")).to_have_text("Live")


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        (lambda route: route.abort(), "the server does not answer"),
        (lambda route: route.fulfill(status=503, body="the disk is gone"), "the disk is gone"),
    ],
    ids=["no answer", "an error"],
)
def test_a_view_that_cannot_be_refreshed_says_so(live_board, page, visit, failure, reason):
    post(live_board, "a", parent_id="job")
    visit(parent="job", task="a")
    expect(page.locator("#tasks .name, #task h2")).to_have_count(2)
    expect(page.locator("#job")).to_contain_text("no dependencies")
    expect(page.locator("#table tbody tr")).to_have_count(1)
    page.route("**/api/{task,tasks,graph,table}?*", failure)
    post(live_board, "b", parent_id="job")
    warnings = page.locator(".outdated:visible")
    expect(warnings).to_have_text([f"This may be out of date: {reason}"] * 4)
    page.unroute_all()
    expect(warnings).to_have_count(0)
    expect(page.locator("#tasks .name")).to_have_text(["b", "a"])


def test_a_slow_network_adds_no_rest_between_refreshes(live_board, page, visit):
    """The page's clock jumps 3 s during a request, and then moves only as the test says."""
    page.clock.install()
    visit()
    expect(page.locator("#tasks")).to_contain_text("The board is empty")
    held = []
    page.route("**/api/tasks?*", lambda route: held.append(route), times=1)
    post(live_board, "first")
    until(lambda: page.title() and held)
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 3)
    held[0].continue_()
    expect(page.locator("#tasks .name")).to_have_text(["first"])
    post(live_board, "second")
    live_board.hold("second", "why?")
    expect(page).to_have_title("(1) swarm")  # the frame has come
    expect(page.locator("#tasks .tabs .count").first).to_have_text("1")  # it agrees with the list
    page.clock.run_for(2000)
    expect(page.locator("#tasks .name")).to_have_text(["second", "first"])


def test_a_read_only_page_has_no_buttons_even_before_its_first_frame(live_board, page, swarm):
    hold(live_board, "a")
    page.route_web_socket("**/api/live*", lambda socket: None)
    page.goto(swarm("dashboard", "--read-only").stdout.readline().strip() + "#task=a")
    expect(page.locator("#task .question")).to_have_text("why?")
    expect(page.locator("#tasks .name")).to_have_count(1)
    expect(page.locator("button:visible")).to_have_text(["Search", "Close"])
    expect(page.locator("textarea, input:not([type=search])")).to_have_count(0)


def test_buttons_on_a_phone_are_large_and_apart(live_board, page, visit):
    ask_approval(live_board, "a")
    page.set_viewport_size(PHONE)
    visit()
    for place in ("#attention", "#task"):
        approve, reject = (
            page.locator(f"{place} button", has_text=name).bounding_box()
            for name in ("Approve", "Reject")
        )
        assert min(approve["height"], reject["height"], approve["width"]) >= 44
        assert reject["x"] - approve["x"] - approve["width"] >= 12
        page.evaluate("location.hash = 'task=a'")
