import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from datetime import date

import pytest

import swarm
from swarm import App, InvalidInput, InvalidState, NotFound, Task, TaskBoard, TaskStatus
from swarm._storage import View
from swarm.testing import call_handler, run_inline
from tests.swarm.cli import driving
from tests.swarm.dashboard.rig import serving


def first_start():
    return not swarm.current_task().task.attempts


def test_a_finished_step_does_not_run_again_and_one_that_raised_does(app, work, paid, calls):
    @app.step
    def flaky() -> date:
        calls.append("flaky")
        return date(2030, 1, 1 // (len(calls) > 3))

    @app.task(max_retries=1, retry_delay=0)
    def job():
        return [paid("a"), paid("a"), flaky(), paid("a")]

    handle = job.submit()
    work()
    assert calls == ["a", "a", "flaky", "flaky", "a"]
    assert handle.result(0) == [("a", 1), ("a", 2), date(2030, 1, 1), ("a", 5)]


def test_outside_a_task_a_step_is_an_ordinary_function(app, paid):
    @app.step(name="other")
    async def double(n: int) -> int:
        """Twice n."""
        return 2 * n

    assert [paid(object), paid(object)] == [(object, 1), (object, 2)]
    assert (asyncio.run(double(2)), double.__doc__) == (4, "Twice n.")
    with pytest.raises(InvalidInput, match="give one of the two another"):
        app.step(name="other")(first_start)


def test_a_task_deployed_anew_never_gets_another_steps_result(app, work, paid, clock):
    def before():
        paid("a"), paid("b"), paid((1,))
        swarm.sleep("1d")

    def after():
        results = [paid("new"), paid("b"), paid([1]), paid("a")]
        swarm.sleep("24h")
        return results

    handle = app.task(task_type="job")(before).submit()
    work()
    clock.advance(86_400)
    newer = App(app.board)
    newer.task(task_type="job")(after)
    run_inline(app.board, newer.handlers())
    assert handle.result(0) == [("new", 4), ("b", 2), ([1], 5), ("a", 1)]


def test_a_loop_that_retries_a_step_replays_the_call_that_succeeded(app, work, calls, clock):
    @app.step
    def flaky():
        calls.append(None)
        return len(calls) // (len(calls) > 2)

    @app.task
    def job():
        while True:
            try:
                result = flaky()
                break
            except ZeroDivisionError:
                pass
        swarm.sleep(1)
        return result

    handle = job.submit()
    work()
    clock.advance(1)
    work()
    assert (handle.result(0), len(calls)) == (3, 3)


def test_a_step_within_a_step_takes_nothing_from_the_counts_outside(app, work, paid, calls):
    @app.step
    def outer():
        with ThreadPoolExecutor() as pool:
            return pool.submit(paid, "a").result()

    @app.task(max_retries=1, retry_delay=0)
    def job():
        results = [outer(), paid("a")]
        assert not first_start()
        return results

    handle = job.submit()
    work()
    assert (handle.result(0), len(calls)) == ([("a", 1), ("a", 2)], 2)


def test_threads_replay_rightly_in_any_order(app, work, paid, calls):
    pool = ThreadPoolExecutor(2)  # whose threads outlive each attempt

    @app.task(max_retries=1, retry_delay=0)
    def job():
        order = "abc" if first_start() else "cba"
        results = list(pool.map(paid, order))
        thread = threading.Thread(target=lambda: results.append(paid("thread")))
        thread.start()
        thread.join()
        assert not first_start()
        return [what for what, _ in results]

    handle = job.submit()
    work()
    assert (handle.result(0), len(calls)) == (["c", "b", "a", "thread"], 4)
    assert pool.submit(paid, "a").result() == ("a", 5)
    pool.shutdown()


def test_steps_that_run_beside_a_question_finish_and_are_kept(app, work, calls):
    @app.step
    async def slow(what):
        calls.append(what)
        for _ in range(10):
            await asyncio.sleep(0)
        return what

    async def asking():
        return swarm.ask("Go on?")

    @app.task
    async def job():
        return await asyncio.gather(slow("a"), slow("b"), asking())

    handle = job.submit()
    work()
    app.board.resume(handle.task_id, "yes")
    work()
    assert (handle.result(0), calls) == (["a", "b", "yes"], ["a", "b"])


def test_a_large_result_is_kept_and_an_unstorable_one_fails_at_once(app, work, calls):
    @app.step
    def make(is_large):
        calls.append(is_large)
        return "x" * 17_000_000 if is_large else object()

    @app.task(max_retries=5, retry_delay=0)
    def job():
        assert len(make(True)) == 17_000_000 and not first_start()
        make(False)

    handle = job.submit()
    work()
    assert ("the result of make" in handle.exception(0).error, calls) == (True, [True, False])


def test_a_displaced_holder_that_goes_on_stores_nothing_and_stops(app, work, calls, clock):
    @app.step
    def pay(what):
        calls.append(what)
        if calls == ["a", "b"]:  # it stalls here, and another takes over and finishes
            clock.advance(901)
            other = threading.Thread(target=work, kwargs={"agent_id": "other"})
            other.start()
            other.join()
            return "stale"
        return what

    @app.task
    def job():
        results = []
        for what in "abc":
            try:
                results.append(pay(what))
            except Exception:
                results.append("swallowed")
        return results

    handle = job.submit()
    work()
    assert (handle.result(0), calls) == (["a", "b", "c"], ["a", "b", "b", "c"])
    assert [step.result for step in app.board.steps(handle.task_id)] == ["a", "b", "c"]


def test_a_reopened_task_starts_afresh(app, work, paid):
    handle = app.task(task_type="job")(lambda: paid("a")).submit()
    work()
    app.board.reopen(handle.task_id)
    work()
    assert handle.result(0) == ("a", 2)


def test_a_retry_from_a_step_forgets_it_its_inner_steps_and_the_later_ones(app, work, paid, calls):
    @app.step
    def middle():
        return paid("inner")

    @app.task
    def job():
        return [paid("first"), middle(), paid("last")]

    handle = job.submit()
    work()
    with pytest.raises(NotFound, match="no step named 'midle'; it has paid, middle"):
        app.board.retry(handle.task_id, from_step="midle")
    assert handle.done()
    assert app.board.retry(handle.task_id, from_step="middle")
    claimed = app.board.claim_next("ada")
    with pytest.raises(InvalidState, match="is running"):
        app.board.retry(handle.task_id, from_step="paid")
    app.board.release(claimed)
    work()
    assert handle.result(0) == [("first", 1), ("inner", 4), ("last", 5)]


def test_each_step_costs_the_same_however_many_came_before(app, work, monkeypatch):
    step, loads, load = app.step(name="step")(lambda n: n), [], View.load

    def counted(*arguments, **options):
        loads.append(None)
        return load(*arguments, **options)

    @app.task(max_retries=1, retry_delay=0)
    def job(count):
        assert sum(map(step, range(count))) and not first_start()

    def cost(count):
        handle = job.submit(count)
        loads.clear()
        work()
        assert handle.exception(0) is None
        return len(loads)

    monkeypatch.setattr(View, "load", counted)
    assert cost(200) <= 10 * cost(20)


def test_a_question_holds_its_task_for_free_until_it_is_answered(app, work, paid, calls):
    @app.task
    def job():
        paid("a")
        answers = []
        for _ in range(2):
            try:
                answers.append(swarm.ask("Go on?", choices=["yes", "no"]))
            except Exception:
                answers.append("swallowed")
        return answers

    handle = job.submit()
    for answer in ("yes", "no"):
        work()
        assert (handle.task.status, handle.task.hold_reason) == (TaskStatus.HELD, "Go on?")
        for wrong in ("maybe", None):
            with pytest.raises(InvalidInput, match="'yes', 'no'"):
                app.board.resume(handle.task_id, wrong)
        app.board.resume(handle.task_id, answer)
    work()
    assert (handle.result(0), handle.task.failures, calls) == (["yes", "no"], 0, ["a"])


def test_not_even_a_bare_except_completes_a_task_without_its_answer(board):
    def handler(task):
        try:
            return swarm.ask("Go on?")
        except BaseException:
            return "swallowed"

    board.post(Task(task_id="t", task_type="t"))
    assert [task.status for task in run_inline(board, {"t": handler})] == [TaskStatus.HELD]
    board.resume("t", "yes")
    assert [task.result for task in run_inline(board, {"t": handler})] == ["yes"]


def test_a_note_that_is_no_answer_leaves_the_question_open(app, work):
    handle = app.task(task_type="job")(lambda: swarm.ask("Which?")).submit()
    work()
    app.board.resume(handle.task_id)
    assert [task.status for task in work()] == [TaskStatus.HELD]
    app.board.cancel(handle.task_id, "not today")
    app.board.retry(handle.task_id)
    assert [task.status for task in work()] == [TaskStatus.HELD]


def test_a_question_that_times_out_keeps_its_default(app, work, clock):
    @app.task
    def job():
        return swarm.ask("Go on?", timeout="1h", default=date.max), swarm.ask("Go on?")

    handle = job.submit()
    work()
    clock.advance(3599)
    assert work() == []
    clock.advance(1)
    work()
    app.board.resume(handle.task_id, "yes")
    work()
    assert handle.result(0) == (date.max, "yes")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"question": " "}, "some text"),
        ({"choices": "yes"}, "list of texts"),
        ({"choices": [1]}, "list of texts"),
        ({"choices": []}, "list of texts"),
        ({"default": "no"}, "timeout="),
        ({"timeout": "soon"}, "soon"),
    ],
)
def test_a_wrong_question_is_refused(options, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        swarm.ask(**{"question": "Go on?"} | options)


def test_a_sleep_is_free_and_keeps_its_first_deadline(app, work, clock):
    @app.task
    def job():
        swarm.sleep(100 + len(swarm.current_task().task.attempts))
        return clock()

    began, handle = clock(), job.submit()
    work()
    assert app.board.why(handle.task_id).startswith("it sleeps until 2027-01-15 08:01:40")
    clock.advance(60)
    app.board.cancel(handle.task_id)
    app.board.retry(handle.task_id)
    assert [task.not_before for task in work()] == [began + 100]
    clock.advance(40)
    work()
    assert (handle.result(0), handle.task.failures) == (began + 100, 0)


@pytest.mark.parametrize(("before", "after"), [((3, 900), (900,)), ((900,), (3, 900))])
def test_a_task_deployed_anew_never_gets_another_sleeps_deadline(app, clock, before, after):
    def deploy(lengths):
        source = "def job(task):\n" + "".join(f"    swarm.sleep({each})\n" for each in lengths)
        exec(source, names := {"swarm": swarm})
        return run_inline(app.board, {"job": names["job"]})[-1]

    began = clock()
    app.board.post(swarm.Task(task_type="job"))
    deploy(before)
    clock.advance(before[0])
    if len(after) > len(before):
        assert deploy(after).not_before == began + 903
        clock.advance(3)
        assert deploy(after).status is TaskStatus.COMPLETED
    else:
        assert deploy(after).not_before == began + 903


def test_sleeps_of_changing_lengths_are_not_taken_for_each_other(app, work, clock):
    lengths = iter([3, 5, 3, 7, 7])

    @app.task
    def job():
        for _ in range(2):
            swarm.sleep(next(lengths))

    began, handle = clock(), job.submit()
    for deadline in (began + 3, began + 6):
        assert [task.not_before for task in work()] == [deadline]
        clock.advance(3)
    work()
    assert handle.done()


def test_a_pool_that_a_task_has_used_is_not_its_own(app, work, paid):
    @app.task
    def job():
        pool.submit(paid, "inside").result()
        Context().run(pool.submit, paid, "outside").result()

    with ThreadPoolExecutor(1) as pool:
        handle = job.submit()
        work()
    assert [step.result["value"] for step in app.board.steps(handle.task_id)] == [["inside", 1]]


def test_a_test_can_answer_and_skip_sleeps(tmp_path):
    app = App(tmp_path / "unused")
    double = app.task(task_type="double")(lambda text: 2 * text)

    @app.task
    def job():
        swarm.sleep("1d")
        answer = swarm.ask("Go on?", choices=["a", "b"])
        return double.submit(answer).result(), swarm.ask("More?", timeout="1d", default="no")

    assert call_handler(job, answers={"Go on?": "a"}, skip_sleeps=True) == ("aa", "no")
    assert call_handler(job, answers=lambda _: "b", skip_sleeps=True) == ("bb", "b")
    with pytest.raises(InvalidInput, match="'c' is not one of"):
        call_handler(job, answers=lambda _: "c", skip_sleeps=True)
    with pytest.raises(InvalidState, match=r"it asks 'Go on\?'; answer that with answers="):
        call_handler(job, skip_sleeps=True)
    with pytest.raises(InvalidState, match="only inside a task"):
        swarm.ask("Go on?")
    assert not (tmp_path / "unused").exists()


def test_the_command_line_shows_steps_takes_answers_and_rewinds(tmp_path, monkeypatch):
    monkeypatch.setenv("SWARM_BOARD", str(tmp_path / "board"))
    app = App(TaskBoard(tmp_path / "board", durability="process"))
    draft = app.step(name="draft")(lambda: "Dear\x1b[2J all")

    @app.task
    def job():
        return draft(), swarm.ask("Send it?", choices=["yes", "no"])

    task_id = job.submit().task_id
    run_inline(app.board, app.handlers())
    shown = driving.swarm("show", task_id).out
    assert "\x1b" not in shown
    assert all(part in shown for part in (" draft (", 's): "Dear', 'ask "Send it?" (open)', '"no"'))
    assert driving.refusal("resume", task_id, "--note", "perhaps")[1] == "invalid_input"
    driving.data("resume", task_id, "--note", "yes")
    steps = driving.data("show", task_id)["steps"]
    assert [(step["name"], step["result"][:4]) for step in steps] == [
        ("draft", "Dear"),
        ("ask", "yes"),
    ]
    driving.data("retry", task_id, "--from-step", "ask")
    assert [task.status for task in run_inline(app.board, app.handlers())] == [TaskStatus.HELD]
    assert driving.refusal("retry", "--failed", "--from-step", "ask")[1] == "invalid_input"


def test_an_answer_through_the_dashboard_obeys_the_choices(app, work):
    handle = app.task(task_type="job")(lambda: swarm.ask("Go on?", choices=["yes", "no"])).submit()
    work()
    with serving(app.board) as client:
        refused = client.act("resume", handle.task_id, note="perhaps")
        assert (refused.status, handle.task.status) == (400, TaskStatus.HELD)
        client.act("resume", handle.task_id, note="no")
    work()
    assert handle.result(0) == "no"
