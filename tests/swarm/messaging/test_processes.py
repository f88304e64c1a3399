import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from swarm import EventBus, SocialLayer, TaskStatus

PRELUDE = """
import os, sys
from swarm import EventBus, SocialLayer, Task, TaskBoard
board = TaskBoard(sys.argv[1], durability="process")
bus, social = EventBus(board), SocialLayer(board)
"""

PLANNER = """
completions = bus.subscribe("task:complete", timeout=60)
board.post_many(Task(task_type="scale", payload={"n": n}) for n in (1, 2, 3))
(question,) = social.inbox("planner", wait=60)
social.post("planner", "10", "response", reply_to=question)
bus.publish("results", [next(completions).event["task"]["result"] for _ in range(3)])
"""

WORKER = """
task = board.claim_next("worker", "scale", wait=60)
social.post("worker", "By how much?", "question", to="planner")
(answer,) = social.inbox("worker", wait=60)
while task:
    board.complete(task, task.payload["n"] * int(answer.content))
    task = board.claim_next("worker", "scale")
"""

REPORTER = """
results = bus.subscribe("results", name="reporter").get(60)
social.post("reporter", f"The total is {sum(results.event)}", "announcement")
"""

DIES_MIDWAY = """
subscription = bus.subscribe("jobs", name="reader")
for record in subscription:
    if record.event == 2:
        os.kill(os.getpid(), 9)
    subscription.ack()
"""


@contextmanager
def running(board, program):
    with subprocess.Popen([sys.executable, "-c", PRELUDE + program, board.storage_path]) as process:
        try:
            yield process
        finally:
            process.kill()


def test_three_processes_finish_a_workflow_by_messages_and_tasks(live_board):
    social = SocialLayer(live_board)
    social.join("planner")
    with ExitStack() as stack:
        team = [stack.enter_context(running(live_board, p)) for p in (REPORTER, WORKER, PLANNER)]
        assert [process.wait(90) for process in team] == [0, 0, 0]
    assert [post.content for post in social.feed("*")] == ["The total is 60"]
    assert live_board.counts()[TaskStatus.COMPLETED] == 3


def test_a_killed_subscriber_resumes_at_what_it_had_not_acknowledged(live_board):
    bus = EventBus(live_board)
    for number in range(4):
        bus.publish("jobs", number)
    with running(live_board, DIES_MIDWAY) as process:
        assert process.wait(90) == -signal.SIGKILL
    assert [record.event for record in bus.subscribe("jobs", name="reader", timeout=0)] == [2, 3]


def test_counting_unread_posts_loads_no_asyncio(live_board):
    program = "social.unread_count('ada'); import swarm.governance; exit('asyncio' in sys.modules)"
    with running(live_board, program) as process:
        assert process.wait(90) == 0
