"""`/metrics`, as Prometheus's own tools read it."""

import re
import subprocess
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from swarm import TaskStatus
from tests.swarm.dashboard.rig import fail, hold, post, serving

MANUAL = (Path(__file__).parents[2] / "docs/dashboard.md").read_text()


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_metrics_parse_pass_the_linter_and_are_those_of_the_manual(board):
    fail(board, "failed", "boom")
    hold(board, "held")
    post(board, "orphan")
    with board.presence("gone") as run:
        board.claim("orphan", "gone", run_id=run.run_id)
    (board.storage_path / "torn.json").write_text("{")
    board.list_all()
    with board.presence("ada"), serving(board) as client:
        answer = client.request(
            "/metrics", headers={"Authorization": f"Bearer {client.token}"}, token=None
        )
        changes = client.panel("summary")["seq"]
    assert answer.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    promtool("check", "metrics", text=answer.text)

    families = list(text_string_to_metric_families(answer.text))
    samples = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    present = {"FAILED", "HELD", "CLAIMED"}
    assert samples == {
        **{("swarm_tasks", status): int(status in present) for status in TaskStatus},
        ("swarm_workers",): 1,
        ("swarm_silent_claims",): 1,
        ("swarm_quarantined_files",): 1,
        ("swarm_changes_total",): changes,
    }
    documented = re.findall(r"^\| `(swarm_\w+).*?` \| (\w+) \|", MANUAL, re.MULTILINE)
    assert documented == [(each.samples[0].name, each.type) for each in families]


def test_the_manuals_configuration_is_valid(tmp_path):
    (text,) = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
    (file := tmp_path / "prometheus.yml").write_text(text)
    promtool("check", "config", "--syntax-only", file)
