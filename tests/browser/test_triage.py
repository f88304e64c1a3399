"""A morning with many failures."""

import re
import shlex
import sys

from playwright.sync_api import expect

from swarm import Task
from swarm._storage import LogWriter
from swarm.task_board import store_of
from tests.support import until
from tests.swarm.dashboard.rig import fail, hold, post


def test_failures_are_grouped_by_cause_and_retried_together(live_board, page, visit):
    for number in range(30):
        error = f"cannot open /data/{number}.csv" if number % 3 else "\x1b[31mHTTP 503\x1b[0m"
        fail(live_board, f"n{number}", error)
    visit()
    groups = page.locator("#attention li")
    expect(groups.locator(".line")).to_have_text(["20 taskscannot open …", "10 tasksHTTP 503"])
    groups.first.get_by_text("Retry all").click()
    expect(page.locator("#toast")).to_have_text("Retried 20 tasks")
    page.click("#attention a >> text=10 tasks")
    expect(page.locator("#tasks > header .count")).to_have_text("10 matches")
    page.click("#tasks a[title=n0]")
    expect(page.locator("#task .why")).to_have_text("HTTP 503")
    assert "[31m" not in page.inner_text("body")


def test_selected_tasks_are_acted_on_together_as_they_were_seen(live_board, page, visit):
    for number in range(30):
        fail(live_board, f"n{number}", "boom")
    hold(live_board, "held")
    visit()
    expect(page.locator("#tasks li")).to_have_count(25)
    page.get_by_label("Select all on this page").check()
    page.click("text=Older →")
    page.get_by_label("Select n0").check()
    live_board.add_note("n29", "leave this one to me")
    page.click("#selection >> text=Retry 25 tasks")
    expect(page.locator("#toast")).to_have_text("Retried 24 tasks. Left 1 alone.")
    page.click("#selection >> text=Cancel 1 task…")
    page.click("#confirm button >> text=Cancel 1 task")
    expect(page.locator("#selection")).to_be_empty()
    failed = [task.task_id for task in live_board.iter_tasks(status="FAILED")]
    assert failed == ["n1", "n2", "n3", "n4", "n5", "n29"]
    assert live_board.get("held").status == "CANCELLED"


def test_a_bulk_refusal_names_every_task_and_leads_to_its_change(live_board, page, visit):
    for number in range(12):
        hold(live_board, f"n{number}")
    visit()
    expect(page.locator("#tasks .rows li")).to_have_count(12)
    page.get_by_label("Select all on this page").check()
    changed = [f"n{number}" for number in range(11, 1, -1)]
    for name in changed:
        live_board.update(name, description=f"Drop {name}")
    page.click("#selection >> text=Resume 12 tasks")
    expect(page.locator(".refusals b")).to_have_text("Not resumed: 10 tasks")
    expect(page.locator(".refusals a")).to_have_text(changed)
    for part in page.locator(".refusals .cut").all():
        assert part.evaluate("part => part.scrollWidth <= part.clientWidth")
    page.click(".refusals a[title=n2]")
    expect(page.locator(".changes")).to_contain_text("Not resumed")
    expect(page.locator(".changes")).to_contain_text("Now: Drop n2")
    page.keyboard.press("Escape")
    page.click(".refusals >> text=Dismiss")
    expect(page.locator("#selection")).to_be_empty()


def test_no_checkbox_moves_under_the_pointer(live_board, page, visit, guarded):
    for name in ("first", "second"):
        post(live_board, name)
    visit(status="PENDING")
    names = page.locator("#tasks .rows .name")
    page.get_by_label("Select first").hover()
    expect(page.locator("#tasks input[aria-disabled]")).to_have_count(0)
    live_board.cancel("second")
    live_board.post_many(Task(task_id=name, task_type="t") for name in ("new-0", "new-1"))
    expect(names).to_have_text(["second", "first", "new-1", "new-0"])
    expect(page.locator("#tasks .gone .name")).to_have_text("second")
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_label("Select first")).to_be_checked()
    names.first.hover()
    expect(names).to_have_text(["new-1", "new-0", "first"])

    page.get_by_label("Select first").hover()
    page.evaluate("location.hash = 'status=CANCELLED'")
    expect(names).to_have_text(["second"])


def test_a_tick_in_the_moment_of_a_move_does_nothing(live_board, page, visit, guarded):
    post(live_board, "a")
    visit()
    box = page.get_by_label("Select a", exact=True)
    expect(box).to_be_enabled()
    box.evaluate(  # the page's clock stops at the move, so the moment lasts
        """box => new MutationObserver(() => {
            const now = performance.now();
            performance.now = () => now;
        }).observe(box.closest("ul"), {childList: true})"""
    )
    post(live_board, "b")
    expect(page.locator("#tasks .rows .name")).to_have_text(["b", "a"])
    box.click(force=True)
    box.locator("..").click(position={"x": 1, "y": 1}, force=True)
    expect(page.locator("#toast")).to_contain_text("Nothing was done")
    expect(box).not_to_be_checked()
    expect(page.locator("#selection")).to_be_empty()


def test_a_long_error_leaves_room_for_the_name(live_board, page, visit):
    fail(live_board, "a", "x " * 2000, description="Sync the customer list")
    visit()
    for width in (390, 700, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        for card in ("#attention", "#tasks"):
            name = page.locator(f"{card} .name")
            assert name.evaluate("name => name.scrollWidth <= name.clientWidth"), (card, width)


def test_output_is_live_and_a_killed_worker_is_said_to_have_died(live_board, page, visit, swarm):
    post(live_board, "a", parent_id="job")
    post(live_board, "b", parent_id="job", depends_on=["a"])
    wait = f"while not swarm.TaskBoard({str(live_board.storage_path)!r}).get('a').notes: pass"
    program = f"import swarm, signal\nprint('one', flush=True)\n{wait}\n"
    program += "print('10%\\r90%', flush=True)\nsignal.pause()"
    command = shlex.join([sys.executable, "-c", program])
    visit(task="a", parent="job")
    worker = swarm("worker", "--exec", command, "--agent-id", "ada")
    expect(page.locator("#task .log")).to_have_text("one")
    live_board.add_note("a", "go on")
    expect(page.locator("#task .log")).to_have_text("one\n90%")
    worker.kill()
    expect(page.locator("#task .why")).to_contain_text("worker ada died")
    for card in ("#attention", "#tasks"):
        expect(page.locator(card)).to_contain_text("its worker ada died")
    expect(page.locator("#task .title-bar .tag, .node[data-tone=died], td .status")).to_have_text(
        ["Died", "Pending", "a", "Died"]
    )
    expect(page.locator("#jobs li p")).to_have_text("0 of 2 · 1 died")
    expect(page.locator(".lane a[data-tone=died]")).to_have_count(1)
    expect(page.locator("[data-key=Output]")).not_to_contain_text("live")

    live_board.claim_next("bo")
    live_board.hold("a", "why?")
    runs = [page.locator(f".lane a[data-tone={tone}]") for tone in ("lost", "held")]
    lost, held = (run.evaluate("run => getComputedStyle(run).backgroundColor") for run in runs)
    assert lost != held


def test_output_keeps_its_place_and_its_selection_and_marks_its_cut(live_board, page, visit):
    post(live_board, "a", payload={"rows": list(range(100))})
    task = live_board.claim("a", "ada")
    log = LogWriter(store_of(live_board).directory, task)
    log.write("".join(f"line {n}\n" for n in range(20_000)).encode())
    visit(task="a")
    output = page.locator("#task .log")
    expect(output).to_have_text(re.compile(r"^\[Earlier output is left out\]\nline \d{5}\n"))
    output.select_text()
    selected = page.evaluate("String(getSelection())")
    log.write(b"the end\n")
    live_board.complete(task, "done")
    expect(page.locator("[data-key=Result]")).to_be_visible()
    expect(output).to_be_in_viewport(ratio=1)
    assert page.evaluate("String(getSelection())") == selected
    page.evaluate("getSelection().empty()")
    expect(output).to_contain_text("the end")


def test_a_stuck_task_leads_to_what_it_is_stuck_behind(live_board, page, visit):
    post(live_board, "parent")
    for name in "ab":
        fail(live_board, name, f"no {name}", parent_id="parent", description=f"Part {name}")
    post(live_board, "join", depends_on=["a", "b"])
    visit()
    expect(page.locator("#tasks li .status").first).to_have_text("Stuck")
    page.click("#tasks a[title=join]")
    behind = page.locator("[data-key='Stuck behind'] a")
    expect(behind).to_have_text(["Part a", "Part b"])
    behind.last.click()
    expect(page.locator("#task .why")).to_have_text("no b")
    page.evaluate("location.hash = 'task=parent'")
    page.click("#task dd a >> text=2 tasks")
    expect(page.locator("#table td.error")).to_have_text(["no a", "no b"])


def test_each_failed_command_shows_its_own_cause(live_board, page, visit, swarm):
    for error in ("KeyError", "OSError"):
        post(live_board, error, argv=[sys.executable, "-c", f"print('starting'); raise {error}(1)"])
    swarm("worker", "--run-commands")
    visit()
    expect(page.locator("#tasks .trouble")).to_contain_text(["OSError: 1", "KeyError: 1"])


def test_show_more_adds_as_many_rows_as_it_says(live_board, page, visit):
    for number in range(15):
        hold(live_board, f"n{number}")
    visit()
    page.click("#attention >> text=Show 7 more")
    expect(page.locator("#attention li")).to_have_count(10)
    expect(page.locator("#attention .foot")).to_contain_text("5 more")


def test_the_hints_of_an_empty_board_run_a_task(page, visit, swarm):
    visit()
    add, work = (page.inner_text(f"{card} .empty code") for card in ("#tasks", "#workers"))
    assert swarm(*shlex.split(add)[1:]).wait() == 0
    swarm(*shlex.split(work)[1:])
    expect(page.locator("#tasks li .status")).to_have_text("Completed")


def test_a_quarantined_file_says_if_its_task_is_back_and_is_dismissed(live_board, page, visit):
    post(live_board, "a")
    for name in ("a", "stranger"):
        (live_board.storage_path / f"{name}.json").write_text("{")
    live_board.list_all()
    visit()
    row = page.locator("#attention li", has_text="a.json")
    expect(row).to_contain_text("Already restored")
    expect(page.locator("#attention li", has_text="stranger")).to_contain_text("Not on the board")
    row.get_by_text("Dismiss").click()
    expect(page).to_have_title("(1) swarm")
    (file,) = until(lambda: [file for file in live_board.quarantined() if file.dismissed])
    assert (file.name, file.path.read_text()) == ("a.json", "{")
