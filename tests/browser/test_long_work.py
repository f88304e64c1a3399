"""Steps and questions, a worker that rests, and the morning's report."""

import shlex

from playwright.sync_api import expect

import swarm as library
from swarm import TaskBoard
from tests.swarm.dashboard.rig import fail, hold, land_after_a_run, post, repository, serving

MARKUP = "<b>bold</b>"


def test_steps_are_listed_and_a_question_is_answered_by_its_choices(live_board, page, visit):
    app = library.App(live_board)

    @app.step
    def draft(topic: str) -> tuple[str, int]:
        return topic, 2

    @app.task
    def publish(topic: str) -> None:
        draft(topic)
        library.ask("Publish it?", choices=["yes", MARKUP], timeout="2h", default="yes")
        library.sleep("3h")

    task_id = publish.submit("news").task_id
    worker = library.SwarmAgent("ada", live_board, handlers=app.handlers())
    worker.work_cycle()
    visit()
    page.click("#attention button >> text=Resume…")
    steps = page.locator("[data-key=Steps] li")
    expect(steps).to_contain_text(['→ ["news", 2]', "Publish it?"])
    expect(page.locator(".form")).to_contain_text("Without an answer, it goes on in 1 h")
    expect(page.locator(".form button")).to_have_text(["yes", MARKUP, "Cancel task…"])
    page.get_by_role("button", name=MARKUP).click()
    expect(page.locator("#toast")).to_have_text(f"Resumed {task_id}")
    worker.work_cycle()
    expect(steps).to_contain_text(["draft", f'→ "{MARKUP}"', "It wakes in 2 h"])
    expect(page.locator("#task .why")).to_contain_text("It sleeps until")


def test_a_resting_worker_says_why(live_board, page, visit, swarm):
    for name in "abcd":
        post(live_board, name)
    swarm("worker", "--batch=1", "--exec", shlex.join(["sh", "-c", "echo No quota; exit 1"]))
    visit()
    expect(page.locator("#workers .tag")).to_have_text("Resting")
    expect(page.locator("#workers li p")).to_contain_text(["No quota", "It tries again in"])


def test_the_report_has_what_landed_waits_and_failed_with_the_cost(page, tmp_path):
    with TaskBoard(repository(tmp_path / "shop", {"a": ""})) as board, serving(board) as client:
        land_after_a_run(board, "a", {"a": "new\n"}, "Added a line", cost=1.25, tokens=4000)
        land_after_a_run(board, "b", {"b": "new\n"}, MARKUP)
        hold(board, "held", "Which region?")
        fail(board, "failed", "no disk")
        page.goto(client.url)
        page.click("#open-report")
        expect(page.locator("#report .totals p")).to_have_text(
            [
                "2 landed",
                "1 waiting for you",
                "1 failed",
                "at least 1.25 spent on 2 runs and 4K tokens",
            ]
        )
        expect(page.locator("#report li")).to_contain_text(
            [MARKUP, "ada · 1 file, +1 −0 · 1.25 for 1 run", "Which region?", "no disk"]  # noqa: RUF001
        )
        expect(page.locator("#spending li").first).to_contain_text("at least 1.25")
        page.click("#report a[title=a]")
        expect(page.locator("[data-key=Attempts]")).to_contain_text("cost 1.25 · 4,000 tokens")
        page.goto(f"{client.url}#report=soon")
        expect(page.locator("#report")).to_contain_text("The report cannot be made")
