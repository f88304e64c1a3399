"""Pauses, limits, schedules, budgets, reviews and the graph of a job."""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

import pytest
from playwright.sync_api import expect

from swarm import Task, TaskBoard, landing
from swarm.agents import set_budget
from tests.swarm.dashboard.rig import git, post, repository, serving, submit_for_review

MARKUP = "<img src=x onerror=alert(1)>"


def test_limits_schedules_and_budgets_are_shown(live_board, page, visit):
    live_board.set_limit(MARKUP, concurrent=2, rate="10/h")
    live_board.set_limit("host:*", concurrent=4)
    post(live_board, "a", resources=[MARKUP])
    live_board.claim_next("ada")
    live_board.schedule(MARKUP, Task(task_type="backup"), every="2h")
    set_budget(live_board, cost=0, tokens=5000)
    visit()
    expect(page.locator("#limits .line")).to_have_text(
        [f"{MARKUP}1 of 2 slots · 1 of 10/h", "host:*0 of 4 slots"]
    )
    expect(page.locator("#schedules")).to_contain_text(f"{MARKUP}next in 2 h")
    expect(page.locator("#spending li")).to_contain_text("Exhausted0.00 of 0.000 of 5K tokens")


def test_the_board_and_a_type_are_paused_and_unpaused(live_board, page, visit):
    live_board.pause(agent_id="ada", reason=MARKUP)
    visit(type="build")
    page.click("text=Pause the board")
    page.click("text=Pause this type")
    expect(page.locator("#pauses b")).to_have_text(["The agent ada", "The board", "The type build"])
    expect(page.locator("#pauses")).to_contain_text(MARKUP)
    page.click("text=Unpause the board")
    page.click("#pauses button >> nth=0")
    expect(page.locator("#pauses b")).to_have_text(["The type build"])
    assert [pause.task_type for pause in live_board.pauses()] == ["build"]


def test_a_change_is_read_and_then_landed_or_sent_back(page, tmp_path):
    shop, gate = tmp_path / "shop", tmp_path / "gate"
    verify = f"until [ -e {gate} ]; do sleep 0.05; done"
    with TaskBoard(repository(shop, {"a.html": "old\n"})) as board, serving(board) as client:
        gate.touch()
        for name in "abc":
            submit_for_review(board, name, {f"{name}.html": f"{MARKUP}\n"}, verify)
        page.goto(client.url)
        page.locator("#attention li", has=page.locator("[title=a]")).get_by_text("See diff").click()
        expect(page.locator(".diff [data-tone=removed]")).to_have_text("-old")
        expect(page.locator(".diff [data-tone=added]")).to_have_text(f"+{MARKUP}")
        page.click("text=Approve and land")
        expect(page.locator("#toast")).to_have_text("Landed a")
        assert git(shop, "show", "main:a.html") == f"{MARKUP}\n"

        gate.unlink()  # main has moved, so the checks run again, for longer than one request
        page.goto(f"{client.url}#task=b")
        expect(page.locator(".diff")).to_contain_text("b.html")
        page.click("text=Approve and land")
        expect(page.locator("#toast")).to_have_text("Approved b")
        expect(page.locator("#queue .waiting")).to_contain_text("until [ -e")
        gate.touch()
        expect(page.locator("#toast")).to_have_text("Landed b")

        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(f"{client.url}#task=c")
        expect(page.locator(".diff")).to_contain_text("c.html")
        for button in page.locator(".form button").all():
            assert button.evaluate("button => button.scrollWidth <= button.clientWidth")
        page.click("text=Send back")
        expect(page.locator("#toast")).to_contain_text("needs a reason")
        page.fill("#task textarea", "Escape it")
        page.click("text=Send back")
        expect(page.locator("[data-key=Notes]")).to_contain_text("sent back: Escape it")
        assert [task.status for task in board.list_all()] == ["COMPLETED", "COMPLETED", "PENDING"]


def test_a_landing_that_waits_for_a_person_is_shown_until_the_way_is_clear(page, tmp_path):
    shop = tmp_path / "shop"
    with (
        TaskBoard(repository(shop, {"a.txt": "old\n"})) as board,
        serving(board) as client,
        ThreadPoolExecutor() as pool,
    ):
        landing.set_up(board, "main", "true")
        post(board, "a")
        task = landing.open_worktree(board, board.claim("a", "ada")).task
        Path(task.worktree, "a.txt").write_text("new\n")
        (shop / "a.txt").write_text("unsaved\n")
        landed = pool.submit(landing.land, board, task, wait=60)
        page.goto(client.url)
        row = page.locator("#attention li")
        expect(row.locator(".tag")).to_have_text("Landing")
        expect(row).to_contain_text("commit, stash or move a.txt")
        expect(row.locator("button")).to_have_text(["Hold", "Cancel task…"])
        git(shop, "restore", "a.txt")
        assert landed.result().status == "COMPLETED"
        expect(page.locator("#attention")).to_contain_text("Nothing needs you")


SHAPES = {
    "layers": lambda n: [n - 20, n - 20 + (n + 1) % 20 - n % 20] if n >= 20 else [],
    "chain": lambda n: [n - 1] if n else [],
    "fan": lambda n: [0] if n else [],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_graph_of_200_tasks_is_readable_and_names_what_holds_it_up(
    live_board, page, visit, shape
):
    live_board.post_many(
        Task(
            task_id=f"n{n}",
            task_type="t",
            description=MARKUP,
            parent_id="job",
            depends_on=[f"n{other}" for other in SHAPES[shape](n)],
        )
        for n in range(200)
    )
    live_board.fail(live_board.claim("n0", "ada"), "boom")
    visit(parent="job")
    nodes = page.locator(".node")
    expect(nodes).to_have_text([MARKUP] * 200)
    stuck = sum("stuck behind" in live_board.why(f"n{n}") for n in range(200))
    expect(page.locator(".blockers li")).to_have_text(f"Failed{MARKUP}holds up {stuck} tasks")
    expect(page.locator(".node[data-tone=stuck]")).to_have_count(stuck)
    boxes = nodes.evaluate_all("nodes => nodes.map(node => node.getBoundingClientRect().toJSON())")
    assert all(
        boxes[other]["right"] < boxes[n]["x"] for n in range(200) for other in SHAPES[shape](n)
    )
    for one, other in combinations(boxes, 2):
        assert (
            abs(one["x"] - other["x"]) > one["width"] or abs(one["y"] - other["y"]) > one["height"]
        )

    page.click("#job >> text=Overview")
    expect(nodes.first).to_be_empty()
    assert page.locator(".graph").evaluate("graph => graph.scrollWidth <= graph.clientWidth")
    page.click(".node[data-tone=failed]")
    expect(page.locator("#task .why")).to_have_text("boom")
