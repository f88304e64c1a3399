from swarm import App
from swarm._queries import dependencies
from swarm.task_board import store_of


def test_a_graph_opens_few_chunks_but_those_in_trouble(board):
    @App(board).task
    def double(n: int) -> int:
        return 2 * n

    double.map(range(60), job="job", chunk=2)
    last = board.list_all()[-1].task_id
    board.hold(last, "Is this one right?")
    found = store_of(board).read(lambda view: dependencies.graph(view, "job"))
    assert (len(found.tasks), found.tasks[-1].task_id, found.children) == (21, last, 30)
