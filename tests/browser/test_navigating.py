"""The address holds the view, and focus stays where the person was."""

from playwright.sync_api import expect

from swarm import Task
from tests.swarm.dashboard.rig import hold, post

SEARCH = "#tasks [type=search]"


def test_filters_combine_and_survive_reloading_and_back(live_board, page, visit):
    for number in range(120):
        post(
            live_board,
            f"n{number}",
            description="fix the parser" if number < 110 else "other",
            parent_id="job" if number >= 10 else "another",
            labels=["odd"] if number % 2 else [],
        )
    live_board.cancel("n109")
    visit()
    count, names = page.locator("#tasks > header .count"), page.locator("#tasks .name")
    page.fill(SEARCH, "parser FIX")
    expect(count).to_have_text("110 matches")
    page.click("#jobs a[title=job]")
    expect(page.locator(SEARCH)).to_have_value("")
    page.fill(SEARCH, "parser FIX")
    expect(count).to_have_text("100 matches")
    page.click("#tasks a[title=n107]")
    page.click("#task dd a >> text=odd")
    expect(count).to_have_text("50 matches")
    expect(page.locator("#tasks")).to_be_focused()
    page.click("#tasks .tabs >> text=Pending")
    expect(count).to_have_text("49 matches")
    page.click("text=Older →")
    page.click("#tasks a[title=n57]")

    page.reload()
    expect(page.locator("#task h2")).to_have_text("fix the parser")
    page.go_back()
    expect(page.locator("#task")).to_be_hidden()
    expect(names).to_have_count(24)
    expect(names.first).to_be_focused()
    expect(count).to_have_text("49 matches")
    expect(page.locator(SEARCH)).to_have_value("parser FIX")
    expect(page.locator(".filters a")).to_have_text(["× job: job", "× label: odd"])  # noqa: RUF001
    for _ in range(7):
        page.go_back()
    expect(page.locator(SEARCH)).to_have_value("")
    expect(page.locator("#tasks .tabs .count").first).to_have_text("120")


def test_every_job_can_be_reached(live_board, page, visit):
    live_board.post_many(Task(task_type="t", parent_id=f"job-{n:02}") for n in range(26))
    visit()
    found, following = [], page.locator("#jobs a", has_text="Next")
    for first in (1, 9, 17, 25):
        if first > 1:
            following.press("Enter")
        expect(page.locator("#jobs .foot span")).to_have_text(
            f"{first}–{min(first + 7, 26)} of 26"  # noqa: RUF001
        )
        found += page.locator("#jobs li a").all_inner_texts()
    assert found == [f"job-{n:02}" for n in range(26)]
    expect(following).to_be_focused()


def test_focus_stays_after_an_action_and_paging(live_board, page, visit):
    live_board.post_many(Task(task_id=f"n{n}", task_type="t") for n in range(30))
    for name in "abc":
        hold(live_board, name)
    visit()
    older = page.locator("text=Older →")
    older.press("Enter")
    expect(page.locator("#tasks .name").last).to_have_text("n0")
    expect(older).to_be_focused()

    page.locator("#attention button", has_text="Resume").nth(1).press("Enter")
    expect(page.locator("#attention a[title=a]")).to_be_focused()  # the row that took its place
    page.keyboard.press("Enter")
    page.locator("#task button", has_text="Resume").press("Enter")
    expect(page.locator("#task .actions")).to_be_focused()
    expect(page.locator("#attention li")).to_have_count(1)
    page.keyboard.press("Escape")
    expect(page.locator("#attention")).to_be_focused()


def test_an_address_that_makes_no_sense_is_explained(page, visit):
    visit(status="asleep", task="gone", span="constructor", jobs="x", pages="y")
    expect(page.locator("#task")).to_contain_text("No task has the id 'gone'")
    expect(page.locator("#tasks")).to_contain_text("The tasks could not be read")
    expect(page.locator("#tasks")).to_contain_text("'y' is not valid in the address")


def test_back_after_close_does_not_reopen_a_task_and_closes_a_question(live_board, page, visit):
    post(live_board, "first")
    post(live_board, "second", depends_on=["first"])
    visit()
    page.click("#tasks .tabs >> text=Pending")
    page.click("#tasks a[title=second]")
    page.click("#task a[title=first]")
    page.click("#task button >> text=Cancel task…")
    page.go_back()
    expect(page.locator("#confirm")).to_be_hidden()
    page.click("#task a[title=first]")
    expect(page.locator("#task h2")).to_have_text("first")
    page.click("#task button >> text=Close")
    expect(page.locator("#task")).to_be_hidden()
    page.go_back()
    expect(page.locator("#tasks .tabs [aria-current]")).to_contain_text("All")
    expect(page.locator("#task")).to_be_hidden()
    assert live_board.get("first").status == "PENDING"


def test_the_next_page_is_read_from_its_top(live_board, page, visit):
    live_board.post_many(Task(task_id=f"n{n}", task_type="t") for n in range(60))
    page.set_viewport_size({"width": 1280, "height": 500})
    visit()
    page.click("text=Older →")
    expect(page.locator("#tasks a[title=n34]")).to_be_in_viewport()


def test_a_graph_is_one_stop_for_tab_and_is_walked_with_the_arrows(live_board, page, visit):
    post(live_board, "root", parent_id="job")
    for name in "abc":
        post(live_board, name, parent_id="job", depends_on=["root"])
    visit(parent="job")
    page.locator(".node", has_text="root").focus()
    for key, name in (("ArrowRight", "a"), ("ArrowDown", "b"), ("ArrowLeft", "root")):
        page.keyboard.press(key)
        expect(page.locator(".node:focus")).to_have_text(name)
    page.keyboard.press("Tab")
    expect(page.locator(".node:focus")).to_have_count(0)
