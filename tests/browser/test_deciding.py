"""An approval applies to what the person has read. Each test waits for the live update first."""

import getpass
from pathlib import Path

import pytest
from playwright.sync_api import expect

from swarm import TaskBoard, landing
from swarm.landing.handing_in import hand_in
from tests.swarm.dashboard.rig import (
    ask_approval,
    git,
    post,
    repository,
    serving,
    submit_for_review,
)

ACCEPT = "button >> text=I have read the change"


def edit_and_wait(board, page, **fields):
    """Edit the task "a", and wait until every button of its own stands for the new revision."""
    revision = board.update("a", **fields).revision
    expect(page.locator(f"#attention [data-means='approve a {revision}']")).to_have_count(1)


@pytest.mark.parametrize("place", ["#attention", "#task"])
def test_a_task_that_was_edited_after_it_was_read_is_not_approved(live_board, page, visit, place):
    ask_approval(live_board, "a", description="Pay", payload={"amount": 10})
    visit(task="a")
    expect(page.locator("[data-key=Payload]")).to_contain_text("10")
    if place == "#attention":
        page.keyboard.press("Escape")
    edit_and_wait(live_board, page, payload={"amount": 99_999})
    for _ in range(2):
        page.click(f"{place} button >> text=Approve")
        expect(page.locator("#toast")).to_contain_text("nothing was done")
        expect(page.locator(".changes")).to_contain_text("Not approved")
        page.reload()
        expect(page.locator(".changes pre")).to_have_text(
            ['Was: { "amount": 10 }', 'Now: { "amount": 99999 }']
        )
        place = "#task"
    assert live_board.get("a").status == "HELD"
    page.click(ACCEPT)
    page.click("#task button >> text=Approve")
    expect(page.locator("#toast")).to_have_text("Approved a")
    assert live_board.get("a").approval.approved_by


def test_a_row_approves_only_after_all_that_will_run_was_shown(live_board, page, visit):
    env = {"MODE": "dry", "API_KEY": "hunter2", "DB": "pg://me:hunter3@db", "TOKEN": None}
    ask_approval(live_board, "a", argv=["pay", "a b"], cwd="/srv", env=env)
    visit()
    page.click("#attention button >> text=Approve…")
    expect(page.locator(".to-decide pre")).to_have_text(
        ["pay 'a b'", "/srv", "MODE=dry API_KEY='***' DB='pg://me:***@db' TOKEN (from the worker)"]
    )
    live_board.update("a", env=env | {"API_KEY": "hunter4"})
    expect(page.locator(".changes")).to_contain_text("differs only in a secret")
    assert "hunter" not in page.content()
    page.click(ACCEPT)
    page.keyboard.press("Escape")
    assert live_board.get("a").status == "HELD"
    page.click("#attention button >> text=Approve")
    expect(page.locator("#toast")).to_have_text("Approved a")


def test_a_selection_shows_what_it_approves_and_leaves_out_what_changed(live_board, page, visit):
    for name in "ab":
        ask_approval(live_board, name, description=f"Pay {name}", payload={"to": f"first {name}"})
    visit()
    expect(page.locator("#tasks li")).to_have_count(2)
    edit_and_wait(live_board, page, payload={"to": "second"})
    page.get_by_label("Select all on this page").check()
    page.click("#selection >> text=Approve 2 tasks…")
    expect(page.locator("#confirm pre")).to_contain_text(["first a", "second", "first b"])
    expect(page.locator("#confirm")).to_contain_text("b, of the type t")
    page.click("#confirm button >> text=Approve 1 task")
    expect(page.locator("#toast")).to_have_text("Approved 1 task. Left 1 alone.")
    assert [task.status for task in live_board.list_all()] == ["HELD", "PENDING"]

    page.click(".refusals a")
    page.click(ACCEPT)
    page.click("#task button >> text=Approve")
    expect(page.locator("#toast")).to_have_text("Approved a")
    expect(page.locator("#selection")).to_be_empty()


def test_an_edit_while_a_selection_is_confirmed_is_not_approved(live_board, page, visit):
    ask_approval(live_board, "a", payload={"amount": 10})
    visit()
    page.get_by_label("Select a", exact=True).check()
    page.click("#selection >> text=Approve 1 task…")
    expect(page.locator("#confirm pre")).to_contain_text("10")
    edit_and_wait(live_board, page, payload={"amount": 11})
    page.click("#confirm button >> text=Approve 1 task")
    expect(page.locator(".refusals")).to_contain_text("It changed after you saw it")
    assert live_board.get("a").status == "HELD"


@pytest.mark.parametrize(("button", "done"), [("Approve", "approved"), ("Reject", "rejected")])
def test_a_task_under_a_reused_id_is_pointed_out(live_board, page, visit, button, done):
    ask_approval(live_board, "a")
    visit(task="a")
    expect(page.locator("#task .form")).to_be_visible()
    live_board.cancel("a")
    live_board.prune(0)
    ask_approval(live_board, "a")
    expect(page.locator(".changes")).to_contain_text("another, with the same id")
    page.click(f"#task button >> text={button}")
    expect(page.locator(".changes")).to_contain_text(f"Not {done}")
    assert live_board.get("a").status == "HELD"


def test_what_is_cut_must_be_shown_whole_first(live_board, page, visit):
    ask_approval(live_board, "a", payload={"text": "x" * 70_000, "amount": 99_999})
    visit(task="a")
    page.click("#task button >> text=Approve")
    expect(page.locator("#toast")).to_contain_text("read all of what it will run")
    page.click("text=Show all")
    expect(page.locator("[data-key=Payload]")).to_contain_text("99999")
    page.click("#task button >> text=Approve")
    expect(page.locator("#toast")).to_have_text("Approved a")


@pytest.fixture
def shop(tmp_path):
    """A board that lands, in the repository at `folder`, and its dashboard at `url`."""
    folder = tmp_path / "shop"
    with TaskBoard(repository(folder, {"a.txt": "old\n"})) as board, serving(board) as client:
        yield board, folder, client.url


def test_a_diff_that_is_loading_or_was_swapped_does_not_land(page, shop):
    board, folder, url = shop
    submit_for_review(board, "a", {"a.txt": "first\n"})
    held = []
    page.route("**/api/diff?*", lambda route: held.append(route), times=1)
    page.goto(f"{url}#task=a")
    page.click("text=Approve and land")
    expect(page.locator("#toast")).to_contain_text("read all of its diff")
    held[0].continue_()
    expect(page.locator(".diff")).to_contain_text("+first")

    landing.send_back(board, "a", "No", "bo")
    expect(page.locator("#task .title-bar .tag")).to_have_text("Pending")
    submit_for_review(board, "a", {"a.txt": "second\n"})
    expect(page.locator(".diff")).to_contain_text("+second")
    page.click("text=Approve and land")
    expect(page.locator(".changes")).to_contain_text("Not landed")
    assert git(folder, "show", "main:a.txt") == "old\n"
    page.click(ACCEPT)
    page.click("text=Approve and land")
    expect(page.locator("#toast")).to_have_text("Landed a")
    assert git(folder, "show", "main:a.txt") == "second\n"


def test_work_claimed_under_the_default_name_is_approved_under_another(page, shop):
    board, _, url = shop
    submit_for_review(board, "a", {"a.txt": "new\n"}, agent=getpass.getuser())
    page.goto(f"{url}#task=a")
    expect(page.locator(".diff")).to_be_visible()
    page.click("text=Approve and land")
    expect(page.locator("#toast")).to_contain_text("give the name")
    page.get_by_label("Signed as").fill("Grace")
    page.click("text=Approve and land")
    expect(page.locator("#toast")).to_have_text("Landed a")
    assert board.get("a").review.approved_by == "Grace"


def test_a_landing_is_shown_until_it_ends_whatever_becomes_of_the_page(page, shop, tmp_path):
    board, folder, url = shop
    (gate := tmp_path / "gate").touch()
    submit_for_review(board, "a", {"new.txt": "new\n"}, f"until [ -e {gate} ]; do sleep 0.05; done")
    gate.unlink()
    (folder / "a.txt").write_text("moved\n")
    git(folder, "commit", "--all", "--message=Move on")
    (folder / "new.txt").write_text("in the way\n")
    page.goto(f"{url}#task=a")
    expect(page.locator(".diff")).to_be_visible()
    page.fill("#task textarea", "Good")
    page.click("text=Approve and land")
    expect(page.locator("#task .form button").first).to_be_disabled()
    page.reload()
    expect(page.locator("#task .title-bar .tag")).to_have_text("Landing")
    expect(page.locator("#task header")).to_contain_text("until [ -e")
    gate.touch()
    for place in ("#task header", "#attention", "#queue"):
        expect(page.locator(place)).to_contain_text("new.txt")
    (folder / "new.txt").unlink()
    expect(page.locator("#task .title-bar .tag")).to_have_text("Completed")
    assert [note.text for note in board.get("a").notes] == ["approved: Good"]
    assert git(folder, "show", "main:new.txt") == "new\n"


def test_a_change_that_fails_after_its_approval_shows_the_checks_lines(page, shop):
    board, folder, url = shop
    check = "! { [ -e b.txt -a -e c.txt ] && printf 'one\\n  two\\n'; }"
    submit_for_review(board, "a", {"b.txt": "new\n"}, check)
    (folder / "c.txt").write_text("")
    git(folder, "add", "c.txt")
    git(folder, "commit", "--message=Move on")
    page.goto(f"{url}#task=a")
    expect(page.locator(".diff")).to_be_visible()
    page.click("text=Approve and land")
    expect(page.locator("#toast")).to_contain_text("a did not land")
    assert "one\n  two" in page.inner_text("[data-key=Notes] pre")


def test_a_protected_change_says_why_it_is_held_and_a_neglected_queue_is_run(page, shop):
    board, folder, url = shop
    landing.set_up(board, "main", "true", protect=["a.txt"])
    for name in "ab":
        post(board, name)
        task = landing.open_worktree(board, board.claim(name, "ada")).task
        Path(task.worktree, f"{name}.txt").write_text("new\n")
        hand_in(board, task)
    page.goto(url)
    expect(page.locator("#queue .waiting a")).to_have_text(["a", "b"])
    expect(page.locator("#tasks li .status")).to_have_text(["Landing"] * 2)
    page.click("text=Land now")
    expect(page.locator("#attention li")).to_contain_text("a.txt")
    expect(page.locator("#attention .tag")).to_have_text("Review")
    expect(page.locator("#queue .count").first).to_have_text("0 waiting · 1 landed")
    assert git(folder, "show", "main:b.txt") == "new\n"
