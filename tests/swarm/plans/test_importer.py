import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from swarm.errors import InvalidInput
from swarm.plans import PlanError, identity, import_plan, sync_plan
from swarm.task import Task
from swarm.task_board import TaskBoard, store_of

PLAN = "- [ ] 1.1 Dig\n- [ ] 1.2 Pour\n- [ ] 1.3 Build\n"
OTHER_PLAN = "- [ ] 1.1 Dig\n- [ ] 1.2 Plant\n- [ ] 1.3 Water\n"


def titles(board):
    return [task.description for task in board.list_all()]


def test_a_dry_run_reports_the_same_and_posts_nothing(board, write):
    path = write("shed/tasks.md", PLAN)
    report = import_plan(board, path, dry_run=True)
    assert board.list_all() == []
    assert import_plan(board, path) == report


def test_a_plan_is_recognised_by_tasks_that_were_copied_from_another_board(board, write, tmp_path):
    path = write("shed/tasks.md", PLAN)
    with TaskBoard(tmp_path / "first", durability="process") as first:
        import_plan(first, path)
        for task in first.list_all():
            (board.storage_path / f"{task.task_id}.json").write_text(task.to_json())
    assert import_plan(board, path).added == 0
    board.cancel("shed-1.3")
    board.prune(0)
    assert import_plan(board, path).added == 1
    assert board.check().ok


def test_importing_again_resets_nothing(board, write):
    path = write("shed/tasks.md", PLAN)
    import_plan(board, path)
    board.complete(board.claim_next("agent"), {"depth": 2})
    board.claim_next("agent")
    before = board.list_all()
    report = import_plan(board, write(path, PLAN + "- [ ] 1.4 Paint\n"))
    assert (report.tasks, report.added, report.warnings) == (4, 1, [])
    *old, new = board.list_all()
    assert old == before
    assert new.depends_on == ["shed-1.3"]


def test_an_inserted_step_renumbers_the_rest(board, write, tasks):
    path = write("shed/tasks.md", PLAN)
    import_plan(board, path)
    write(path, "- [ ] 1.1 Dig\n- [ ] 1.2 Level\n- [ ] 1.3 Pour\n- [ ] 1.4 Build\n")
    [warning] = import_plan(board, path).warnings
    assert titles(board) == ["Dig", "Pour", "Build", "Level"]
    assert tasks()["shed-1.2_2"].depends_on == ["shed-1.1"]
    assert "shed-1.2 was already on the board, and does not wait for the new shed-1.2_2" in warning
    assert import_plan(board, path).added == 0


def test_changes_to_known_steps_are_reported_and_not_applied(board, write):
    path = write("shed/tasks.md", PLAN)
    import_plan(board, path)
    before = board.list_all()
    report = import_plan(board, write(path, "- [x] 1.1 Dig\n- [ ] 1.2 Pour concrete\n"))
    remedy = "import with --update to change those that wait"
    assert sorted(warning.split(": ", 1)[1] for warning in report.warnings) == [
        f"edited in the plan, but left unchanged on the board: shed-1.2; {remedy}",
        f"finished in the plan, but left unchanged on the board: shed-1.1; {remedy}",
        "no longer in the plan, but left unchanged on the board: shed-1.3; `swarm cancel ID` "
        "drops a task",
    ]
    assert board.list_all() == before


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("b/bed/tasks.md", OTHER_PLAN),
        ("b/shed/tasks.md", OTHER_PLAN),
        ("a/barn/tasks.md", PLAN),
        ("a/shed/tasks.md", OTHER_PLAN.replace("Dig", "Rake")),
    ],
    ids=["another name", "the same name", "the same text", "the same file"],
)
def test_two_plans_do_not_collide(board, write, path, text):
    import_plan(board, write("a/shed/tasks.md", PLAN))
    assert import_plan(board, write(path, text)).added == 3
    assert import_plan(board, write(path, text)).added == 0
    assert len(board.get_pending()) == 2


def test_two_lists_with_the_same_ids_do_not_collide(board, write, tasks):
    import_plan(board, write("shed.csv", "id,title,deps\n1.1,Dig,\n1.2,Pour,1.1"))
    path = write("bed.csv", "id,title,deps\n1.1,Dig,\n1.2,Plant,1.1")
    [warning] = import_plan(board, path).warnings
    assert "1.1 is bed-1.1" in warning
    assert tasks()["bed-1.2"].depends_on == ["bed-1.1"]
    assert import_plan(board, path).added == 0


def test_a_list_knows_tasks_that_were_posted_by_hand(board, write):
    board.post(Task(task_id="a", task_type="code", description="Dig"))
    assert import_plan(board, write("a.csv", "id,type,title\na,code,Dig")).added == 0


def test_rows_without_ids_are_known_by_their_content(board, write):
    import_plan(board, write("a.csv", "title,image\nResize,b\nResize,c\nResize,c\nSend,x"))
    path = write("a.csv", "title,image\nResize,a\nResize,b\nResize,c\nResize,c\nSend,y")
    assert import_plan(board, path).added == 1
    assert [task.payload["image"] for task in board.list_all()] == ["b", "c", "c", "x", "a"]


def test_a_plan_is_known_from_anywhere_and_after_a_move(board, write, tmp_path, monkeypatch):
    path = write("specs/shed/tasks.md", PLAN)
    import_plan(board, path)
    monkeypatch.chdir(path.parent)
    assert import_plan(board, "tasks.md").added == 0
    assert import_plan(board, "..").added == 0
    assert import_plan(board, write("clone/specs/shed/tasks.md", PLAN)).added == 0
    path.unlink()
    assert import_plan(board, write("archive/old.md", PLAN + "- [ ] 1.4 Paint")).added == 1
    assert board.get("shed-1.4")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_worktrees_share_their_plans(board, write, tmp_path):
    path = write("shed/tasks.md", PLAN)
    git = ["git", "-C", path.parent, "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for command in ("init", "add .", "commit --no-gpg-sign -m plan", "worktree add ../side"):
        subprocess.run([*git, *command.split()], check=True, capture_output=True)
    assert import_plan(board, tmp_path / "side" / "tasks.md").added == 3
    assert import_plan(board, path).added == 0
    assert board.get("shed-1.1")


@pytest.mark.parametrize(("second", "total"), [("a", 3), ("b", 6)])
def test_imports_that_race(board, write, second, total):
    paths = {"a": write("a/shed/tasks.md", PLAN), "b": write("b/shed/tasks.md", OTHER_PLAN)}
    rivals = [paths[second]]

    def cut_in(stage, done, total):
        if stage == "posting" and rivals:
            import_plan(board, rivals.pop())

    import_plan(board, paths["a"], progress=cut_in)
    assert len(board.list_all()) == total
    assert [import_plan(board, paths[name]).added for name in ("a", second)] == [0, 0]


def test_a_folder_of_checklists_is_one_commit(board, write, refused, tmp_path):
    write("specs/bed/tasks.md", OTHER_PLAN)
    write("specs/bed/plan.md", "# Notes")
    refused(tmp_path / "specs", 1, "no checkboxes", at=write("specs/shed/tasks.md", "Soon"))
    write("specs/shed/tasks.md", PLAN)
    assert import_plan(board, tmp_path / "specs").added == 6
    assert [task.task_id for task in board.get_pending()] == ["bed-1.1", "shed-1.1"]


def test_paths_that_name_no_one_plan(board, write, refused, tmp_path):
    refused(tmp_path / "missing.csv", None, "cannot be read")
    folder = write("mixed/notes.txt", "").parent
    refused(folder, None, "no plan here")
    write("mixed/tasks.md", PLAN)
    write("mixed/T-a.md", "---\nid: T-a\n---\n")
    refused(folder, None, "name one of them")
    with pytest.raises(InvalidInput, match="choose from json"):
        import_plan(board, folder, format="gantt")
    assert import_plan(board, folder, format="checklist").tasks == 3


def test_a_long_chain_with_progress(board, write):
    rows = "".join(f"t{n},t{n + 1}\n" for n in range(2500))
    calls = []
    path = write("a.csv", f"id,deps\n{rows}t2500,")
    report = import_plan(board, path, dry_run=True, progress=lambda *call: calls.append(call))
    assert (report.added, report.warnings) == (2501, [])
    for stage in ("reading", "checking"):
        shares = [done / total for name, done, total in calls if name == stage]
        assert len(shares) > 2
        assert shares == sorted(shares)
        assert shares[-1] == 1


def test_workers_drain_a_plan_in_a_valid_order(board, write):
    text = """
        ## Phase 1: Ground
        - [ ] T1 Dig
        - [x] T2 Order timber
        - [ ] T3 [P] Pour the north footing
        - [ ] T4 [P] Pour the south footing
        - [ ] T5 [P] Lay the floor, which depends on T3
        ## Phase 2: Walls
        - [ ] T6 [P] Frame
        - [ ] T7 [P] Clad
        - [ ] T8 Roof
    """
    import_plan(board, write("shed/tasks.md", text))
    events = []
    footings = threading.Barrier(2, timeout=30)

    def work(task):
        step = task.task_id[-1]
        events.append(f"start {step}")
        if step in "34":
            footings.wait()  # They can only pass if they really run side by side.
        events.append(f"end {step}")

    def drain(name):
        while board.get("shed-T8").status != "COMPLETED" and not footings.broken:
            if task := board.claim_next(name, wait=0.02):
                work(task)
                board.complete(task, {})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(drain, "abc"))
    assert len(events) == 14
    for earlier, later in ("13", "14", "15", "35", "46", "47", "56", "57", "68", "78"):
        assert events.index(f"end {earlier}") < events.index(f"start {later}")


@pytest.mark.parametrize(
    ("name", "text", "more"),
    [
        ("shed/tasks.md", PLAN, "- [ ] 1.4 Paint\n"),
        ("shed.csv", "id,title,deps\na,Dig,\nb,Pour,a\nc,Build,b\n", "d,Paint,c\n"),
        ("shed.csv", "title,deps\nDig,\nPour,Dig\nBuild,Pour\n", "Paint,Build\n"),
    ],
    ids=["checklist", "ids", "titles"],
)
def test_pruned_work_does_not_come_back(board, write, rounds, name, text, more):
    path = write(name, text)
    import_plan(board, path)
    rounds()
    assert board.prune(0).tasks == 3
    report = import_plan(board, path)
    assert (report.tasks, report.added, report.warnings) == (3, 0, [])
    [warning] = import_plan(board, write(name, text + more)).warnings
    assert "pruned, and not marked as done" in warning
    assert titles(board) == ["Paint"]
    import_plan(board, path, update=True)
    [paint] = board.iter_tasks(status="held")
    assert board.resume(paint.task_id)
    assert len(rounds()) == board.prune(0).tasks == 1
    assert import_plan(board, path).added == 0


def test_a_step_inserted_among_pruned_ones_gets_an_id_of_its_own(board, write, rounds):
    import_plan(board, write("shed/tasks.md", PLAN))
    rounds()
    board.prune(0)
    path = write("shed/tasks.md", "- [ ] 1.1 Dig\n- [ ] 1.2 Level\n- [ ] 1.4 Pour\n- [ ] 1.3 Erect")
    assert "so they are held: shed-1.3_2" in import_plan(board, path).warnings[-1]
    assert board.resume("shed-1.2_2")
    assert rounds() == ["shed-1.2_2"]


def test_a_pruned_id_is_free_and_its_next_task_is_not_awaited(board, write, rounds):
    text = "id,title,deps,parent,after_children_of\na,Dig,,ground,\n"
    import_plan(board, write("shed.csv", text))
    rounds()
    board.prune(0)
    import_plan(board, write("bed.csv", "id,title\na,Plant"))
    import_plan(board, write("shed.csv", text + "b,Pour,a,,ground"))
    assert board.resume("b")
    assert rounds() == ["a b"]


def test_a_long_plan_is_recorded_in_pages(board, write, rounds, monkeypatch):
    monkeypatch.setattr(identity, "STEPS_PER_PAGE", 2)
    path = write("shed/tasks.md", PLAN)
    import_plan(board, path)
    pages = store_of(board).read(lambda view: view.records(identity.IMPORTS))
    assert [len(page["steps"]) for page in pages.values()] == [2, 1]
    rounds()
    board.prune(0)
    assert import_plan(board, path).added == 0


def test_an_import_that_the_board_refuses_records_nothing(board, write):
    board.post(Task(task_id="child", task_type="a", parent_id="p"))
    board.post(Task(task_id="last", task_type="a", after_children_of="p"))
    with pytest.raises(PlanError, match="cycle"):
        import_plan(board, write("a.csv", "id,parent,deps\na,p,last"))
    assert import_plan(board, write("a.csv", "id,parent,deps\na,p,")).added == 1


def test_work_that_was_imported_and_pruned_meanwhile_stays_away(board, write, rounds):
    path = write("shed/tasks.md", PLAN)

    def cut_in(stage, done, total):
        if stage == "posting" and import_plan(board, path).added:
            rounds()
            board.prune(0)

    assert import_plan(board, path, progress=cut_in).added == 0
    assert board.list_all() == []


@pytest.mark.parametrize("steps", [None, [1], [{"task_id": "a"}]])
def test_a_spoilt_record_of_steps_is_named(board, write, steps):
    store_of(board).write(lambda txn: txn.put_record(identity.IMPORTS, "old", {"steps": steps}))
    with pytest.raises(InvalidInput, match=r"'old'.*records/imports/"):
        import_plan(board, write("shed/tasks.md", PLAN))


@pytest.mark.parametrize(("name", "added"), [("Shed", 1), ("barn", 3)])
def test_a_file_that_may_be_an_earlier_plan_needs_a_name(board, write, name, added):
    import_plan(board, write("a/shed/tasks.md", PLAN))
    path = write("b/shed/tasks.md", PLAN.replace("1.3 Build", "1.4 Plant"))
    for call in (import_plan, sync_plan):
        with pytest.raises(PlanError, match=r"shares 2 of its titles .* add --name shed"):
            call(board, path)
    assert import_plan(board, path, name=name).added == added
    assert import_plan(board, path).added == 0


def test_a_new_name_runs_a_plan_again(board, write):
    import_plan(board, path := write("shed/tasks.md", PLAN))
    assert import_plan(board, path, name="again").added == 3
    with pytest.raises(PlanError, match="add --name"):
        import_plan(board, path)
    board.mark_done("again-1.1")
    assert sync_plan(board, path, name="again").ticked == ["again-1.1"]


@pytest.mark.parametrize(("path", "name"), [("a", ""), ("a", "../x"), (".", "both")])
def test_a_name_that_cannot_serve_is_refused(board, write, tmp_path, path, name):
    write("specs/a/tasks.md", PLAN)
    write("specs/b/tasks.md", OTHER_PLAN)
    with pytest.raises(InvalidInput, match="name"):
        import_plan(board, tmp_path / "specs" / path, name=name)


@pytest.mark.parametrize("is_pruned", [False, True])
def test_other_work_under_the_number_of_an_ended_step_is_held(board, write, rounds, is_pruned):
    import_plan(board, write("shed/tasks.md", PLAN))
    rounds()
    if is_pruned:
        board.prune(0)
    path = write("shed/tasks.md", OTHER_PLAN.replace("[ ] 1.1", "[x] 1.1"))
    [warning] = import_plan(board, path).warnings
    assert "under other titles, so they are held: shed-1.2_2, shed-1.3_2" in warning
    assert board.get("shed-1.2_2").hold_reason == "it may be shed-1.2 reworded, which has ended"
    assert (import_plan(board, path, update=True).added, rounds()) == (0, [])
    assert board.resume("shed-1.2_2") and board.resume("shed-1.3_2")
    assert rounds() == ["shed-1.2_2", "shed-1.3_2"]
    assert sync_plan(board, path).ticked == ["shed-1.2_2", "shed-1.3_2"]


def test_a_ticked_step_may_be_reworded(board, write, rounds):
    import_plan(board, write("shed/tasks.md", PLAN))
    rounds()
    path = write("shed/tasks.md", PLAN.replace("[ ] 1.2 Pour", "[x] 1.2 Pour (took a day)"))
    assert import_plan(board, path).added == 0
