"""The benchmark harness tells the truth. Nothing here asserts a speed."""

import json
from contextlib import contextmanager

import pytest

from benchmarks import measurement
from benchmarks.__main__ import main
from benchmarks.harness import client, page
from benchmarks.harness.checks import require_each_once
from benchmarks.harness.contenders import Floor, Swarm, need
from benchmarks.harness.heat import WARM_UP, run_heat
from benchmarks.harness.report import spread
from benchmarks.harness.suite import run_suite
from benchmarks.harness.versions import TODAY, Version
from benchmarks.harness.work import payload
from benchmarks.harness.workers import program
from benchmarks.measurement import (
    Figure,
    Measurement,
    Run,
    Skipped,
    WrongOutcome,
    at_least,
    at_most,
    in_turns,
    over,
    require,
    under,
)


class Forgetful(Floor):
    def post(self, work):
        if work["number"] != 9:
            super().post(work)


class Stuttering(Floor):
    repeated = False

    def claim(self):
        if (claim := super().claim()) or self.repeated:
            return claim
        self.repeated = True
        return payload(0), payload(0)


class Unrecorded(Floor):
    def complete(self, receipt, result):
        pass


@pytest.fixture
def offer(monkeypatch):
    """Replace the suite's measurements with those given as name=(measure[, prepare])."""
    monkeypatch.setattr("os.sync", lambda: None)  # It would wait for every other test's files.

    def install(**modules):
        monkeypatch.setattr(measurement, "names", lambda: list(modules))
        monkeypatch.setattr(
            measurement, "load", lambda name: Measurement(name, name.title(), "", *modules[name])
        )

    return install


@pytest.mark.parametrize(
    ("done", "problem"),
    [
        ([0, 2], "1 never done"),
        ([0, 1, 1, 2], "1 done more than once"),
        ([0, 0, 2], "1 never done .* 1 done more than once"),
        ([0, 1, 2, 3], "1 done but never posted"),
    ],
)
def test_work_not_done_exactly_once_is_refused(done, problem):
    require_each_once("queue", [2, 0, 1], 3)
    with pytest.raises(WrongOutcome, match=problem):
        require_each_once("queue", done, 3)


@pytest.mark.parametrize("contender", [Swarm, Floor])
def test_a_heat_on_real_processes_accounts_for_every_task(tmp_path, contender):
    heat = run_heat(contender, tmp_path, "process", tasks=10, processes=2)
    assert len(list(tmp_path.glob("*.json"))) == 10 + 2 * WARM_UP
    assert 0 < heat.rate < min(heat.post_rate, heat.drain_rate)


@pytest.mark.parametrize(
    ("contender", "problem"),
    [(Forgetful, "never done"), (Stuttering, "more than once"), (Unrecorded, "recorded 0 of")],
)
def test_a_faulty_queue_gets_no_figure(tmp_path, contender, problem):
    with pytest.raises(WrongOutcome, match=problem):
        run_heat(contender, tmp_path, "process", tasks=10, processes=1)


def test_a_worker_that_exits_early_is_reported_with_its_output(tmp_path):
    with (
        program(["no_such_worker"], tmp_path) as running,
        pytest.raises(WrongOutcome, match=r"status 1 after 0 tasks.*no_such_worker"),
    ):
        running.wait_for_begun(1)


def test_a_missing_peer_skips_the_race():
    with pytest.raises(Skipped, match=r"^no_such_peer not installed"):
        need("json", "no_such_peer")


def test_each_round_starts_with_the_next_contender():
    order = []
    results = in_turns({name: lambda name=name: order.append(name) for name in "abc"}, 3)
    assert "".join(order) == "abcbcacab"
    assert [len(own) for own in results.values()] == [3, 3, 3]


@pytest.mark.parametrize(
    ("target", "verdicts"),
    [
        (under(2), [True, False, False]),
        (at_most(2), [True, True, False]),
        (at_least(2), [False, True, True]),
        (over(2), [False, False, True]),
        (None, [None, None, None]),
    ],
)
def test_targets_are_judged_exactly(target, verdicts):
    assert [Figure("f", value, "x", target).met for value in (1.999, 2, 2.001)] == verdicts


def test_a_ratio_pairs_the_turns():
    figure = Figure.ratio("f", [2, 30, 8], [1, 10, 8])
    assert (figure.value, spread(figure)) == (2, (1, 3))


def test_all_prepare_before_any_is_timed_and_idle_workers_go_first(offer, tmp_path):
    events = []

    def module(name):
        @contextmanager
        def prepare(run):
            events.append(f"prepare {name}")
            yield name
            events.append(f"end {name}")

        def measure(run, prepared):
            events.append(f"measure {prepared}")
            return []

        return measure, prepare

    offer(big=module("big"), idle=module("idle"))
    sections = run_suite(["big", "idle"], Run(tmp_path))
    assert [section.name for section in sections] == ["big", "idle"]
    assert ", ".join(events) == (
        "prepare idle, prepare big, measure idle, end idle, measure big, end big"
    )


def test_the_report_shows_misses_failures_and_skips(offer, tmp_path):
    def good(run):
        yield Figure.median("A | B", [1, 3, 8], "ms", under(10))
        yield Figure("Slow", 1.5, "x", at_least(2))

    def broken(run):
        yield Figure("Before the failure", 1234.5, "tasks/s")
        require(False, "a task was lost")

    def absent(run):
        raise Skipped("no mounts")

    offer(good=(good,), broken=(broken,), absent=(absent,))
    flags = ["--out", str(tmp_path / "out"), "--scratch", str(tmp_path), "--only", "good"]
    assert main(flags) == 0
    assert main([*flags, "--only", "broken", "--only", "absent"]) == 1

    markdown = (tmp_path / "out/report.md").read_text(encoding="utf-8")
    assert "1 of 2 targets met. Failed: broken. Not run: absent." in markdown
    assert r"| A \| B | 3 ms | 1 to 8 | under 10 ms | met |" in markdown
    assert "| Slow | 1.5x |  | at least 2x | **missed** |" in markdown
    assert "| Before the failure | 1,234 tasks/s |" in markdown
    assert "a task was lost" in markdown
    sections = json.loads((tmp_path / "out/report.json").read_text())["sections"]
    assert [figure["met"] for figure in sections[0]["figures"]] == [True, False]
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_only_a_run_that_names_them_starts_file_servers(tmp_path, monkeypatch):
    runs = []
    monkeypatch.setattr("benchmarks.__main__.run_suite", lambda names, _: runs.append(names) or [])
    flags = ["--out", str(tmp_path), "--scratch", str(tmp_path)]
    main(flags)
    main([*flags, "--only=nfs", "--only=cluster"])
    assert set(measurement.names()) - set(runs[0]) == set(runs[1]) == {"cluster", "nfs"}


def test_the_page_has_main_figures_without_targets_and_refuses_a_quick_run(offer, tmp_path, capsys):
    def judged(run):
        yield Figure("Main", 1.5, "x", at_least(2))
        yield Figure("Detail", 7, "ms")
        yield Figure("Peer", 6200, "inputs/s")

    offer(judged=(judged,), plain=(lambda run: [Figure("Only", 3, "ms")],))
    flags = ["--out", str(tmp_path), "--scratch", str(tmp_path), "--only=judged", "--only=plain"]
    main(flags)
    page.main([str(tmp_path), "--docs", str(tmp_path)])
    text = (tmp_path / "benchmarks.md").read_text(encoding="utf-8")
    assert "| Main | 1.5x |" in text and "| Only | 3 ms |" in text
    assert "| Peer | 6,200 inputs/s |" in text
    assert "Detail" not in text and "missed" not in text

    main([*flags, "--quick"])
    with pytest.raises(SystemExit):
        page.main([str(tmp_path), "--docs", str(tmp_path)])
    assert "was a quick run" in capsys.readouterr().err


def test_a_client_runs_the_version_that_it_is_given(tmp_path):
    with TODAY.client(tmp_path / "board", "process") as poster:
        poster.call(client.cpu_seconds, 3)
        assert poster.call(client.completed) == 3
    (tmp_path / "swarm.py").touch()
    with pytest.raises(WrongOutcome), Version(tmp_path).client(tmp_path / "board", "process"):
        pass


@pytest.mark.parametrize("name", measurement.names())
def test_every_measurement_loads_without_the_peers(name):
    found = measurement.load(name)
    assert callable(found.measure)
    assert found.title != name, "its module needs a docstring"
