"""The board's counts, in Prometheus's text format."""

from swarm._queries import workers
from swarm._queries.attention import silent_claims, undismissed
from swarm.dashboard import panels
from swarm.task_board import TaskBoard, store_of

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def exposition(board: TaskBoard) -> str:
    store, summary = store_of(board), panels.summary(board)
    by_status = {f'{{status="{status}"}}': n for status, n in summary["counts"].items()}
    silent, files = len(store.read(silent_claims)), len(undismissed(board.quarantined()))
    families = [
        ("tasks", "gauge", "Tasks on the board.", by_status),
        ("workers", "gauge", "Workers that are alive.", {"": workers.count(store)}),
        ("silent_claims", "gauge", "Claims whose holder is dead or silent.", {"": silent}),
        ("quarantined_files", "gauge", "Files in quarantine, unless dismissed.", {"": files}),
        ("changes_total", "counter", "Entries written to the journal.", {"": summary["seq"]}),
    ]
    lines = []
    for name, kind, meaning, samples in families:
        lines += [f"# HELP swarm_{name} {meaning}", f"# TYPE swarm_{name} {kind}"]
        lines += [f"swarm_{name}{labels} {value}" for labels, value in samples.items()]
    return "\n".join(lines) + "\n"
