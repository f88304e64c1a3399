import random

import pytest

from swarm.plans import import_plan
from swarm.task import Task

PATH = "shed/tasks.md"
PLAN = "- [ ] 1.1 Dig\n- [ ] 1.2 Pour\n- [ ] 1.3 Build\n"


@pytest.fixture
def update(board, write):
    """Saves the plan and applies it. Applying it once more must change nothing."""

    def update(text, name=PATH, **options):
        before = board.list_all()
        dry = import_plan(board, write(name, text), update=True, dry_run=True, **options)
        assert board.list_all() == before
        report = import_plan(board, write(name, text), update=True, **options)
        assert report == dry
        after = board.list_all()
        import_plan(board, write(name, text), update=True)
        assert board.list_all() == after
        return report

    return update


def test_edits_ticks_new_steps_and_new_order(board, update, rounds):
    update(PLAN)
    report = update("- [x] 1.1 Dig\n- [ ] 1.3 Build\n- [ ] 1.4 Paint\n- [ ] 1.2 Pour concrete")
    assert (report.added, report.updated, report.warnings) == (1, 3, [])
    assert board.get("shed-1.2").description == "Pour concrete"
    assert rounds("shed-") == ["1.3", "1.4", "1.2"]


def test_the_order_can_be_reversed_around_finished_work(update, rounds):
    update("- [ ] 1.1 Dig\n- [x] 1.2 Pour\n- [ ] 1.3 Build\n")
    update("- [x] 1.2 Pour\n- [ ] 1.3 Build\n- [ ] 1.1 Dig\n")
    update("- [ ] 1.3 Build\n- [x] 1.2 Pour\n- [ ] 1.1 Dig\n")
    assert rounds("shed-") == ["1.3", "1.1"]


def test_a_new_step_above_completed_work_still_comes_first(board, update, rounds):
    update(PLAN)
    board.complete(board.claim_next("agent"), {})
    update("- [ ] 1.0 Survey\n" + PLAN)
    assert rounds("shed-") == ["1.0", "1.2", "1.3"]


def test_started_work_is_left_alone_and_reported(board, update):
    update(PLAN + "- [ ] 1.4 Paint")
    board.complete(board.claim_next("agent"), {})
    board.claim_next("agent")
    before = board.list_all()
    report = update("- [ ] 1.1 Dig\n- [ ] 1.2 Pour concrete\n- [ ] 1.3 Build\n")
    assert sorted(warning.split(": ", 1)[1] for warning in report.warnings) == [
        "edited in the plan, but already started or ended, so left unchanged: shed-1.2",
        "no longer in the plan, but left unchanged on the board: shed-1.4; `swarm cancel ID` "
        "drops a task",
        "open in the plan, but completed on the board, and not reopened: shed-1.1; `swarm sync "
        "PLAN` ticks a checklist's boxes, and `swarm reopen ID` has a task done again",
    ]
    assert board.list_all() == before


def test_a_task_claimed_during_the_update_is_left_alone(board, write):
    import_plan(board, write(PATH, PLAN))

    def claim(stage, done, total):
        if stage == "posting":
            board.claim_next("agent")

    path = write(PATH, PLAN.replace("Dig", "Dig deep"))
    report = import_plan(board, path, update=True, progress=claim)
    assert (report.updated, board.get("shed-1.1").description) == (0, "Dig")
    assert "shed-1.1 started meanwhile" in report.warnings[0]


def test_changes_made_on_the_board_outlive_the_plans(board, update):
    header = "id,title,priority,labels,timeout\n"
    update(header + "a,Dig,1,old,60\nb,Pour,1,,", "a.csv", labels=["all"], max_retries=3)
    board.post(Task(task_id="permit", task_type="task"))
    board.update("a", retry_delay=9, depends_on=["permit"])
    board.update("b", priority=7)
    assert update(header + "a,Dig,2,new,\nb,Pour,1,,", "a.csv").updated == 1
    task = board.get("a")
    assert (task.priority, task.labels, task.timeout) == (2, ["all", "new"], None)
    assert (task.max_retries, task.retry_delay, task.depends_on) == (3, 9, ["permit"])
    assert board.get("b").priority == 7


def test_options_reach_the_waiting_tasks(board, update):
    update(PLAN)
    assert update(PLAN, labels=["v2"], max_retries=2, task_type="code").updated == 3
    task = board.get("shed-1.1")
    assert (task.labels, task.max_retries, task.task_type) == (["plan:shed", "v2"], 2, "code")


def test_holds_follow_the_plan_but_a_persons_hold_stands(board, update):
    update("id,status\na,blocked\nb,open\nc,open\nd,open", "a.csv")
    board.hold("c", "Ask first")
    update("id,status\na,open\nb,blocked\nc,open\nd,won't do", "a.csv")
    assert [task.status for task in board.list_all()] == ["PENDING", "HELD", "HELD", "CANCELLED"]


def test_the_chosen_order_is_remembered(board, update):
    update("- [ ] Dig\n- [ ] Build", in_order=True)
    update("- [ ] Survey\n- [ ] Dig\n- [ ] Build")
    assert [task.description for task in board.get_pending()] == ["Survey"]
    update("- [ ] Survey\n- [ ] Dig\n- [ ] Build", in_order=False)
    assert len(board.get_pending()) == 3


def test_updated_steps_are_known_once_pruned(board, update, rounds):
    update("- [ ] T1 Dig the hole\n- [ ] T2 Build")
    update("- [ ] T1 Dig the holes\n- [ ] T2 Build")
    rounds()
    board.prune(0)
    assert update("- [ ] T3 Dig the holes\n- [ ] T2 Build").added == 0
    assert update("- [ ] T3 Dig the holes\n- [ ] T2 Build\n- [ ] T4 Dig the hole").added == 1


def test_a_box_with_a_similar_title_is_other_work(board, update):
    update("- [ ] Test the parser\n- [ ] Ship")
    report = update("- [ ] Test the packer\n- [ ] Ship")
    assert (report.added, report.updated) == (1, 0)
    parser = board.list_all()[0]
    assert parser.description == "Test the parser"
    assert f"{parser.task_id}; `swarm cancel ID`" in report.warnings[0]


@pytest.mark.parametrize("seed", range(8))
def test_after_any_reordering_the_work_runs_as_listed(board, write, seed):
    chance = random.Random(seed)
    marks = {f"T{number}": " " for number in range(6)}
    for number in range(6, 10):
        marks[f"T{number}"] = chance.choice(" x")
        marks[chance.choice(list(marks))] = "x"
        marks = dict(chance.sample(list(marks.items()), len(marks)))
        text = "".join(f"- [{mark}] {key} Do {key}\n" for key, mark in marks.items())
        import_plan(board, write(PATH, text), update=True)
    for key in (key for key, mark in marks.items() if mark == " "):
        assert [task.task_id for task in board.get_pending()] == [f"shed-{key}"]
        board.complete(board.claim_next("agent"), {})


def test_a_plan_with_only_new_titles_is_another_plan_once_work_has_started(board, write):
    def update(text):
        return import_plan(board, write("kiln.csv", f"id,title\n{text}"), update=True)

    update("a,Load\nb,Fire")
    report = update("a,Stack\nb,Heat")
    assert (report.added, report.updated, report.warnings) == (0, 2, [])
    board.complete(board.claim_next("ada"), {})
    report = update("a,Glaze\nb,Sell")
    assert (report.added, report.updated) == (2, 0)
    assert report.warnings[0].endswith("so this is another plan")


@pytest.mark.parametrize("is_update", [False, True])
def test_new_steps_get_the_type_and_retries_chosen_before(board, write, rounds, is_update):
    def add_step(number, **options):
        path = write(PATH, "".join(f"- [ ] 1.{n} Step {n}\n" for n in range(1, number + 1)))
        import_plan(board, path, update=is_update, **options)
        task = board.get(f"shed-1.{number}")
        return task.task_type, task.max_retries

    add_step(1, task_type="code", max_retries=2)
    rounds()
    assert add_step(2) == ("code", 2)
    board.update("shed-1.2", max_retries=9)
    assert add_step(3) == ("code", 2)
    assert board.get("shed-1.2").max_retries == 9
    assert add_step(4, task_type="task", max_retries=0) == add_step(5) == ("task", 0)
