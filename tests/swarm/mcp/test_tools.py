import asyncio
import json

import pytest

from swarm import SocialLayer, Task, TaskBoard, ask
from swarm._frontend import claims
from swarm.task import Note
from swarm.testing import run_inline
from tests.support import until
from tests.swarm.cli.driving import data
from tests.swarm.landing.project import Project, write
from tests.swarm.mcp.calling import in_process

pytestmark = pytest.mark.anyio


@pytest.fixture
async def call(board):
    async with in_process(board.storage_path) as caller:
        yield caller


def post(board, *ids, **fields):
    board.post_many(Task(task_id=task_id, task_type="t", **fields) for task_id in ids)


async def test_the_tools_are_few_and_short(call):
    tools = (await call.client.list_tools()).tools
    declared = [tool.model_dump_json(by_alias=True, exclude_none=True) for tool in tools]
    assert len(tools) <= 10
    assert sum(map(len, declared)) < 5000
    assert not any("$ref" in text or "anyOf" in text for text in declared)


async def test_a_graph_is_planned_in_one_call_and_worked_in_order(call):
    plan = [
        {"task_id": "api", "description": "Serve it", "depends_on": ["schema"]},
        {"task_id": "schema", "description": "Design it", "priority": 0},
    ]
    assert await call("add", tasks=plan) == {"added": 2, "task_ids": ["api", "schema"]}
    held = await call.claim()
    assert await call.refusal("claim") == "nothing_ready"
    assert "schema" in (await call("show", task_id="api"))["why"]
    for _ in range(2):
        assert (await call("done", **held, result={"tables": 2}))["status"] == "COMPLETED"
    assert await call.refusal("done", **held, result="other") == "claim_lost"
    task = await call("claim")
    assert task["dependency_results"] == {"schema": {"tables": 2}}
    await call("fail", task_id="api", claim_token=task["claim_token"], error="No port")
    assert await call.refusal("claim") == "nothing_left"
    assert (await call("list"))["counts"] == {"COMPLETED": 1, "FAILED": 1}


async def test_a_question_is_answered_with_one_of_its_choices(call, board):
    board.post(Task(task_id="t", task_type="t"))
    handlers = {"t": lambda task: ask("Go on?", choices=["yes", "no"])}
    run_inline(board, handlers)
    answer = {"task_id": "t", "verdict": "answer"}
    assert await call.refusal("note", **answer, text="perhaps") == "invalid_input"
    assert (await call("note", **answer, text="yes"))["status"] == "PENDING"
    assert await call.refusal("note", **answer, text="no") == "invalid_state"
    assert [task.result for task in run_inline(board, handlers)] == ["yes"]


async def test_a_plan_with_a_cycle_adds_nothing(call, board):
    plan = [{"task_id": a, "description": a, "depends_on": [b]} for a, b in ("ab", "ba")]
    assert await call.refusal("add", tasks=[{"description": "Fine"}, *plan]) == "bad_dependency"
    assert not board.list_all()


@pytest.mark.parametrize(
    ("tool", "arguments", "code"),
    [
        ("finish", {}, "invalid_input"),
        ("add", {"tasks": [{"description": "x", "needs": ["a"]}]}, "invalid_input"),
        ("add", {"tasks": [{"description": "x", "task_id": "../a"}]}, "invalid_input"),
        ("claim", {"wait": -1}, "invalid_input"),
        ("claim", {"task_id": "nothing"}, "not_found"),
        ("done", {"task_id": "a"}, "invalid_input"),
        ("done", {"task_id": "nothing", "claim_token": "t"}, "not_found"),
        ("release", {"task_id": "a", "claim_token": "t"}, "claim_lost"),
        ("show", {"task_id": "a", "field": "claim_token"}, "invalid_input"),
        ("list", {"status": "asleep"}, "invalid_input"),
        ("message", {"text": "Hello", "to": "nobody"}, "not_found"),
    ],
)
async def test_an_error_is_flagged_and_names_the_next_step(call, board, tool, arguments, code):
    post(board, "a")
    assert await call.refusal(tool, **arguments) == code


async def test_two_callers_on_one_connection_hold_separate_claims(call, board):
    post(board, "a", "b")
    one, two = await asyncio.gather(call.claim(), call.claim())
    assert {one["task_id"], two["task_id"]} == {"a", "b"}
    assert (
        await call.refusal("done", task_id=one["task_id"], claim_token=two["claim_token"])
        == "claim_lost"
    )
    assert await call.refusal("claim", task_id="a") == "already_claimed"
    assert "claim_token" not in await call("show", task_id="a")
    await call("done", **one)
    assert (await call("note", **two, text="Still mine"))["status"] == "CLAIMED"


async def test_context_leaves_out_another_server_of_the_same_name(call, board):
    post(board, "a", "b")
    held = await call.claim()
    await call("note", **held, text="Half done")
    async with in_process(board.storage_path) as other:
        await other.claim()
        (task,) = (await call("context"))["tasks"]
    assert (task["claim_token"], task["notes"][0]["text"]) == (held["claim_token"], "Half done")


async def test_a_task_is_given_back_or_held_for_a_person(call, board):
    post(board, "a")
    await call("release", **await call.claim(), note="Try the lexer")
    held = await call.claim()
    assert await call.refusal("release", **held, hold=True) == "invalid_input"
    await call("release", **held, hold=True, note="Which API?")
    task = board.get("a")
    assert (task.status, task.hold_reason) == ("HELD", "Which API?")
    assert task.notes[0].text == "Try the lexer"


async def test_replies_mention_messages_until_they_are_read(call, board):
    post(board, "a")
    held = await call.claim(agent="bob")
    await call("message", text="Stop early", to_task="a")
    assert (await call("note", **held, text="Going on"))["unread"] == 1
    read = await call("message", agent="bob")
    assert [(m["sender"], m["content"]) for m in read["messages"]] == [("ada", "Stop early")]
    assert "unread" not in await call("done", **held)
    SocialLayer(board).post("kim", "Freeze at noon")
    assert (await call("message", feed=True))["messages"][0]["content"] == "Freeze at noon"


async def test_what_is_cut_can_be_read_in_pieces(call, board):
    post(board, "big", description="é\n" * 9000, notes=[Note(text="n" * 30)] * 1000)
    post(board, *(f"t{n}" for n in range(110)), description="d" * 5000)
    assert (await call("claim"))["cut"] == ["description", "notes"]
    assert len(json.dumps(await call("context"), ensure_ascii=False).encode()) < 2000
    text, piece = "", {"offset": 0}
    while "offset" in piece:
        piece = await call("show", task_id="big", field="description", offset=piece["offset"])
        text += piece["text"]
    assert text == "é\n" * 9000
    seen, page = 0, {"after": 0}
    while "after" in page:
        page = await call("list", after=page["after"])
        seen += len(page["tasks"])
    assert seen == 111


async def test_a_waiting_claim_holds_up_no_other_call(call):
    waiting = asyncio.create_task(call.claim(wait=50))
    await call("list")
    await call("add", tasks=[{"task_id": "a", "description": "Late"}])
    assert (await waiting)["task_id"] == "a"


async def test_a_cancelled_claim_holds_nothing(call, board, monkeypatch):
    def claim_too_late(*arguments, **options):
        loop.call_soon_threadsafe(waiting.cancel)
        assert claims.waiting.abandoned.get().wait(60)
        return claim(*arguments, **options)

    post(board, "a")
    loop, claim = asyncio.get_running_loop(), claims.claim
    monkeypatch.setattr(claims, "claim", claim_too_late)
    waiting = asyncio.create_task(call("claim"))
    attempts = await asyncio.to_thread(until, lambda: board.get("a").attempts)
    assert [attempt.outcome for attempt in attempts] == ["released"]


async def test_a_quiet_agent_keeps_its_task(call, board, monkeypatch):
    monkeypatch.setattr(claims, "CLAIM_TIMEOUT", 0.4)
    post(board, "a")
    await call.claim()
    await asyncio.to_thread(until, lambda: (t := board.get("a")).claimed_at > t.started_at + 0.4)
    assert board.get("a").lost_claims == 0


async def test_a_missing_board_is_not_created_and_needs_no_restart(tmp_path):
    async with in_process(tmp_path / "later") as call:
        assert await call.refusal("claim") == "no_board"
        assert not (tmp_path / "later").exists()
        TaskBoard(tmp_path / "later").close()
        assert await call.refusal("claim") == "nothing_left"


async def test_the_tools_that_land_work_say_that_they_are_destructive(call):
    hints = {tool.name: tool.annotations for tool in (await call.client.list_tools()).tools}
    assert {name for name in hints if hints[name].destructive_hint is not False} == {"done", "note"}
    assert {name for name in hints if hints[name].open_world_hint} == {"claim", "done", "note"}
    assert {name for name in hints if hints[name].read_only_hint} == {"list", "show", "context"}


async def test_a_task_is_released_to_wait_for_a_new_prerequisite(call, board):
    post(board, "a")
    held = await call.claim()
    await call("add", tasks=[{"task_id": "first", "description": "First"}])
    error = (await call("add", tasks=[{"task_id": "first", "description": "Other"}]))["error"]
    assert "()" not in error["message"]
    await call("release", task_id="a", claim_token=held["claim_token"], after=["first"])
    assert (await call.claim())["task_id"] == "first"
    assert await call.refusal("claim") == "nothing_ready"


async def test_a_connection_cannot_approve_its_own_work_under_any_name(tmp_path, monkeypatch):
    project = Project(tmp_path, monkeypatch)
    data("init", "--review")
    project.add("a")
    verdict = {"task_id": "a", "text": "Fine", "verdict": "approve"}
    with project.board as board:
        async with in_process(board.storage_path) as call:
            held = await call.claim(agent="coder")
            write(board.get("a").worktree, {"new.md": "new"})
            assert (await call("done", **held))["status"] == "HELD"
            for name in (None, "coder", "reviewer"):
                assert await call.refusal("note", **verdict, agent=name) == "permission_denied"
        async with in_process(board.storage_path) as call:  # the same server, restarted
            assert await call.refusal("note", **verdict, agent="reviewer") == "permission_denied"
        async with in_process(board.storage_path, "kim") as call:
            assert (await call("note", **verdict))["status"] == "COMPLETED"
