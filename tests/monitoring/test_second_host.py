"""The dashboard on one host's mount, and a worker on another's."""

import shlex
import subprocess
import sys

from playwright.sync_api import expect

from swarm import TaskBoard
from tests.swarm.dashboard.rig import hold, post, serving

# It prints a line, and another for each line that the test writes to a pipe.
PROGRAM = """
import sys
print("begun", flush=True)
for line in open(sys.argv[1]):
    print(line, end="", flush=True)
"""


def test_a_worker_on_another_host_is_watched_steered_and_seen_to_die(hosts, page, tmp_path):
    subprocess.run(["mkfifo", pipe := tmp_path / "pipe"], check=True)
    program = shlex.join([sys.executable, "-c", PROGRAM, str(pipe)])
    command = [sys.executable, "-m", "swarm", "--board", hosts[1], "worker", "--exec", program]
    with TaskBoard(hosts[0]) as board, serving(board) as client:
        hold(board, "first", "Go on?", description="The first", parent_id="job")
        with subprocess.Popen([*command, "--agent-id", "west"]) as worker:
            try:
                page.goto(f"{client.url}#task=first&parent=job")
                expect(page.locator("#workers li")).to_contain_text("westidle")
                page.click("#task button >> text=Resume")
                expect(page.locator("#workers li a")).to_have_text("The first")
                with open(pipe, "w", buffering=1) as lines:
                    for line in ("one", "two"):
                        lines.write(f"{line}\n")
                        expect(page.locator("#task .log")).to_contain_text(line)
                expect(page.locator("#task .title-bar .tag")).to_have_text("Completed")
                expect(page.locator("#table tbody tr")).to_contain_text(r"begun\none\ntwo")

                post(board, "second", parent_id="job")
                page.goto(f"{client.url}#task=second&parent=job")
                expect(page.locator("#task .log")).to_have_text("begun")
            finally:
                worker.kill()
        expect(page.locator("#task .title-bar .tag")).to_have_text("Died")
        expect(page.locator("#jobs li p")).to_have_text("1 of 2 · 1 died")
        expect(page.locator("#workers")).to_contain_text("No worker is running")
