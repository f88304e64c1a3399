from swarm import Task, TaskStatus, current_task
from swarm.testing import FakeClock, run_inline, temporary_board


def test_a_temporary_board_follows_its_clock_and_is_deleted():
    clock = FakeClock(1000.0)
    with temporary_board(claim_timeout=10, clock=clock) as board:
        board.post(Task(task_type="work"))
        assert board.claim_next("ada").claimed_at == 1000.0
        assert board.claim_next("bob") is None
        clock.advance(10)
        assert board.claim_next("bob")
    assert not board.storage_path.exists()


def test_run_inline_follows_the_graph_in_this_process(board):
    seen = []

    def split(task):
        current_task().follow_up(Task(task_id="sum", task_type="sum", depends_on=["split"]))
        return 21

    def add(task):
        seen.append(current_task().dependency_results())

    board.post_many([Task(task_id="split", task_type="split"), Task(task_type="other")])
    ran = run_inline(board, {"split": split, "sum": add})
    assert [task.task_id for task in ran] == ["split", "sum"]
    assert seen == [{"split": 21}]


def test_run_inline_leaves_backoff_to_the_clock(board, clock):
    handlers = {"work": lambda task: 1 / len(task.attempts)}
    board.post(Task(task_type="work", max_retries=1, retry_delay=60))
    assert [task.status for task in run_inline(board, handlers)] == [TaskStatus.PENDING]
    clock.advance(60)
    assert [task.result for task in run_inline(board, handlers)] == [1.0]
