import errno
import json
import pickle
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import ValidationError

from swarm import Governance, InvalidInput, InvalidState, NotFound, Task, TaskBoard
from swarm._operations import governing
from swarm.agents import (
    AgentRequest,
    CreationError,
    InvalidAgent,
    Model,
    ModelService,
    Personality,
    PersonalityService,
    Problem,
    Role,
    RoleService,
    ValidationService,
    create_agent,
    delete_agent,
    execute_agent_chat_sync,
    get_agent,
    get_spending,
    list_agents,
    set_budget,
)

MODEL = {"name": "local", "endpoint": "http://model.invalid/v1", "model_name": "tiny"}  # not called
REQUEST = {
    "name": "ada",
    "maturity": "Intern",
    "personality": {"openness": 80, "traits": {"patience": 90}, "instructions": "Be brief."},
    "role": {"name": "critic", "capabilities": ["review"], "trait_bounds": {"openness": [60, 100]}},
    "model": MODEL,
}
TOML = """\
name = "ada"
maturity = "intern"
role = "reviewer"

[personality]
instructions = '''Be brief.
Be naïve.'''

[model]
endpoint = "http://model.invalid/v1"
model_name = "tiny"
"""
SERVICES = {
    "personality": ("personalities", PersonalityService, "resolve"),
    "role": ("roles", RoleService, "resolve"),
    "model": ("models", ModelService, "resolve"),
    "validation": ("validation", ValidationService, "validate"),
}


def files(board):
    root = board.storage_path / "records"
    return {str(path.relative_to(root)): path.read_bytes() for path in root.glob("*/*")}


def problems(board, request, **options):
    before = files(board)
    with pytest.raises(InvalidAgent) as caught:
        create_agent(board, request, **options)
    assert files(board) == before
    assert all(str(problem) in str(caught.value) for problem in caught.value.problems)
    return {(problem.service, problem.field, problem.code) for problem in caught.value.problems}


def followed(board, step, action):
    """Options for `create_agent`, with a service that does `action` after its own work."""
    option, kind, method = SERVICES[step]
    service = kind(board)
    usual = getattr(service, method)
    setattr(service, method, lambda argument: (usual(argument), action())[0])
    return {option: service}


def test_an_agent_its_parts_and_its_standing_are_files(board):
    agent = create_agent(board, REQUEST)
    assert agent == get_agent(board, "ada")
    assert (agent.profile.capabilities, agent.profile.max_tokens) == (["review"], 1024)
    assert Governance(board).get("ada").maturity == "intern"
    stored = {path: json.loads(data)["data"] for path, data in files(board).items()}
    assert stored["personalities/ada.json"]["traits"] == {"patience": 90}
    assert stored["models/local.json"]["input_cost"] == 0
    assert stored["agents/ada.json"]["role"] == "critic"
    assert len(stored) == 5


def test_parts_are_shared_by_name_and_an_agent_starts_as_a_student(board):
    create_agent(board, REQUEST)
    bob = create_agent(
        board, AgentRequest(name="bob", personality="ada", role="critic", model="local")
    )
    assert bob.personality.openness == 80
    assert Governance(board).get("bob").maturity == "student"
    assert [profile.name for profile in list_agents(board)] == ["ada", "bob"]


def test_every_ready_role_suits_the_defaults(board):
    roles = RoleService(board).list_all()
    assert len(roles) == 6
    for role in roles:
        agent = create_agent(board, {"name": role.name, "role": role.name, "model": MODEL})
        assert role.temperature_bounds[0] <= agent.profile.temperature <= role.temperature_bounds[1]


def test_every_problem_is_reported_at_once(board):
    create_agent(board, REQUEST)
    request = {
        "name": "ada",
        "personality": {"name": "dull", "openness": 10},
        "role": {
            "name": "seer",
            "trait_bounds": {"openness": [60, 100], "wit": [1, 100]},
            "temperature_bounds": [0, 0.5],
            "modalities": ["text", "image"],
        },
        "model": MODEL | {"available": False},
        "capabilities": ["deploy"],
        "temperature": 0.6,
        "max_tokens": 1025,
    }
    assert problems(board, request) == {
        ("validation", "name", "name_taken"),
        ("personality", "personality.openness", "out_of_bounds"),
        ("personality", "personality.traits.wit", "missing"),
        ("role", "capabilities", "unsupported"),
        ("role", "temperature", "out_of_bounds"),
        ("model", "max_tokens", "out_of_bounds"),
        ("model", "model.modalities", "unsupported"),
        ("model", "model.name", "name_taken"),
        ("model", "model", "unavailable"),
    }


def test_a_malformed_field_hides_no_other_problem(board):
    request = {"personality": {"openness": 101}, "role": "nobody", "colour": 1, "maturity": "boss"}
    assert problems(board, request) == {
        ("validation", "name", "missing"),
        ("validation", "colour", "unknown_field"),
        ("validation", "maturity", "invalid"),
        ("personality", "personality.openness", "out_of_range"),
        ("role", "role", "not_found"),
        ("model", "model", "missing"),
    }


def test_a_reply_must_leave_room_for_a_prompt(board):
    request = REQUEST | {"model": MODEL | {"context_limit": 1024}}
    assert problems(board, request) == {("model", "max_tokens", "out_of_bounds")}
    request = REQUEST | {"personality": {"openness": 80, "instructions": "word " * 10_000}}
    assert problems(board, request) == {("model", "max_tokens", "out_of_bounds")}


def test_common_slips_get_their_remedy(board):
    with pytest.raises(InvalidAgent, match="did you mean 'reviewer'"):
        create_agent(board, REQUEST | {"role": "Reviewer"})
    model = MODEL | {"endpoint": "http://model.invalid/v1/chat/completions"}
    with pytest.raises(InvalidAgent, match="without /chat/completions"):
        create_agent(board, REQUEST | {"model": model})
    with pytest.raises(InvalidInput, match="not list"):
        create_agent(board, [REQUEST])
    with pytest.raises(InvalidInput, match="Draft"):
        ValidationService(board).validate(REQUEST)


@pytest.mark.parametrize(
    "field",
    [
        {"api_key": "sk-secret"},
        {"api_key_env": "sk-secret"},
        {"api_key_env": "hf_secretAbc"},
        {"endpoint": "https://me:secret@model.invalid/v1"},
        {"endpoint": "https://model.invalid/v1?key=secret"},
    ],
)
def test_a_pasted_key_is_neither_stored_nor_shown(board, field):
    with pytest.raises(InvalidAgent) as caught:
        create_agent(board, REQUEST | {"model": MODEL | field})
    assert "secret" not in str(caught.value)
    assert not files(board)


def test_a_model_has_no_default_endpoint():
    with pytest.raises(ValidationError, match="endpoint"):
        Model(model_name="tiny")


@pytest.mark.parametrize("step", SERVICES)
@pytest.mark.parametrize("cause", [RuntimeError("bug"), ConnectionRefusedError(), TimeoutError()])
def test_a_failing_service_leaves_nothing_and_a_retry_works(board, step, cause):
    create_agent(board, {"name": "older", "role": "reviewer", "model": MODEL})
    before = files(board)

    def fail():
        raise cause

    with pytest.raises(CreationError, match=f"the {step} step") as caught:
        create_agent(board, REQUEST, **followed(board, step, fail))
    assert (caught.value.step, caught.value.__cause__) == (step, cause)
    assert pickle.loads(pickle.dumps(caught.value)).step == step
    assert files(board) == before
    assert create_agent(board, REQUEST).name == "ada"


@pytest.mark.parametrize("step", SERVICES)
def test_a_hanging_service_times_out(board, step):
    release = threading.Event()
    create_agent(board, {"name": "older", "role": "reviewer", "model": MODEL})
    before = files(board)
    with pytest.raises(CreationError, match=f"the {step} step.*no answer") as caught:
        create_agent(board, REQUEST, timeout=1, **followed(board, step, release.wait))
    release.set()
    assert isinstance(caught.value.__cause__, TimeoutError)
    assert files(board) == before


@pytest.mark.parametrize("step", SERVICES)
def test_no_service_runs_under_the_lock(board, step):
    create_agent(board, REQUEST, **followed(board, step, lambda: board.post(Task(task_type="t"))))
    assert len(board.list_all()) == 1


def test_a_failure_to_register_undoes_the_rest(board, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(governing, "register", full)
    with pytest.raises(CreationError, match="was not created: the commit step") as caught:
        create_agent(board, REQUEST)
    assert caught.value.__cause__.code == "storage"
    assert not files(board)


def test_services_can_be_a_users_own(board):
    class Catalogue(RoleService):
        def resolve(self, wanted):
            return Role(capabilities=["remote"])

    class Strict(ValidationService):
        def validate(self, draft):
            return [*super().validate(draft), Problem("policy", "name", "banned", "not this one")]

    request = REQUEST | {"role": "elsewhere"}
    assert problems(board, request, roles=Catalogue(board), validation=Strict(board)) == {
        ("policy", "name", "banned")
    }
    create_agent(board, request, roles=Catalogue(board))
    assert RoleService(board).get("elsewhere").capabilities == ["remote"]


KILLED_AT_EACH_OPERATION = """
import itertools, json, os, signal, sys
from swarm import TaskBoard
from swarm.agents import create_agent
from swarm._storage.files.os_calls import System

def mortal(name):
    def operation(self, *args):
        self.left -= 1
        if self.left == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return getattr(System, name)(self, *args)
    return operation

Mortal = type("Mortal", (System,), {"left": -1, **{n: mortal(n) for n in ("write", "mkdir")}})
request = json.loads(sys.argv[2])
for count in itertools.count(1):
    path = f"{sys.argv[1]}/{count}"
    with TaskBoard(path, durability="process") as board:
        create_agent(board, {"name": "older", "role": "reviewer", "model": request["model"]})
    if os.fork() == 0:
        board = TaskBoard(path, durability="process", _system=(system := Mortal()))
        system.left = count
        create_agent(board, request)
        os._exit(0)
    if not os.WIFSIGNALED(os.wait()[1]):
        break
"""


def test_a_kill_at_any_write_leaves_all_or_nothing(tmp_path):
    program = [sys.executable, "-c", KILLED_AT_EACH_OPERATION, tmp_path, json.dumps(REQUEST)]
    subprocess.run(program, check=True)
    outcomes = []
    for path in tmp_path.iterdir():
        with TaskBoard(path, durability="process") as board:
            outcomes.append(created := len(list_agents(board)) == 2)
            assert len(files(board)) == (9 if created else 5)
            assert get_agent(board, "older").model.name == "local"
            assert create_agent(board, REQUEST, exist_ok=True).role.name == "critic"
    assert outcomes.count(False) >= 1
    assert outcomes.count(True) >= 3


def test_of_racing_creations_one_wins_and_the_rest_leave_nothing(board):
    validated = threading.Barrier(4)

    def create(number):
        with TaskBoard(board.storage_path, durability="process") as own:
            request = REQUEST | {"model": MODEL | {"name": f"m{number}"}}
            try:
                return create_agent(own, request, **followed(own, "validation", validated.wait))
            except InvalidAgent as error:
                return [problem.code for problem in error.problems]

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(create, range(4)))
    assert outcomes.count(["name_taken"]) == 3
    assert ModelService(board).list_all() == [get_agent(board, "ada").model]


def test_a_part_deleted_after_validation_is_not_brought_back(board):
    models = ModelService(board)
    models.create(Model(**MODEL))
    options = followed(board, "validation", lambda: models.delete("local"))
    with pytest.raises(InvalidAgent, match="just deleted"):
        create_agent(board, REQUEST | {"model": "local"}, **options)
    assert not files(board)


def test_exist_ok_accepts_only_the_same_request(board):
    first = create_agent(board, REQUEST)
    assert create_agent(board, REQUEST, exist_ok=True) == first
    taken = {("validation", "name", "name_taken")}
    assert problems(board, REQUEST) == taken
    assert problems(board, REQUEST | {"temperature": 0}, exist_ok=True) == taken
    assert problems(board, REQUEST | {"maturity": "autonomous"}, exist_ok=True) == taken


def test_a_name_that_governance_knows_is_not_free(board):
    Governance(board).register("ada")
    assert problems(board, REQUEST) == {("validation", "name", "name_taken")}


def test_a_part_in_use_is_not_deleted_and_an_agent_takes_only_its_own(board):
    create_agent(board, REQUEST)
    for kind, name in (
        (PersonalityService, "ada"),
        (RoleService, "critic"),
        (ModelService, "local"),
    ):
        with pytest.raises(InvalidState, match="in use; first delete ada"):
            kind(board).delete(name)
    assert delete_agent(board, "ada")
    assert not delete_agent(board, "ada")
    assert set(files(board)) == {"roles/critic.json", "models/local.json"}
    assert RoleService(board).delete("critic")


def test_an_update_must_suit_the_agents_that_use_the_part(board):
    create_agent(board, REQUEST)
    service = PersonalityService(board)
    with pytest.raises(InvalidAgent, match="for 'ada', the role 'critic' needs openness"):
        service.update(Personality(name="ada", openness=1))
    with pytest.raises(InvalidInput, match="different personality"):
        service.create(Personality(name="ada"))
    with pytest.raises(NotFound):
        service.update(Personality(name="eve"))
    assert service.get("ada").openness == 80
    service.update(Personality(name="ada", openness=61))
    assert get_agent(board, "ada").personality.openness == 61


def test_a_damaged_record_is_named_and_its_agent_can_be_deleted(board):
    create_agent(board, REQUEST)
    path = board.storage_path / "records/agents/ada.json"
    path.write_text(path.read_text().replace('"max_tokens": 1024', '"max_tokens": "lots"'))
    with pytest.raises(InvalidState, match=r"records/agents/ needs correcting: max_tokens"):
        get_agent(board, "ada")
    assert delete_agent(board, "ada")


@pytest.mark.parametrize(
    "data",
    [
        TOML.encode(),
        TOML.replace("\n", "\r\n").encode("utf-8-sig"),
        TOML.encode("utf-16"),
        TOML.replace("model_name", "Model-Name").replace("[model]", "[MODEL]").encode(),
        json.dumps(tomllib.loads(TOML)).encode("utf-8-sig"),
    ],
    ids=["plain", "windows", "utf-16", "spelling", "json"],
)
def test_files_as_people_save_them(board, tmp_path, data):
    (path := tmp_path / "agent.txt").write_bytes(data)
    agent = create_agent(board, path)
    assert agent.personality.instructions == "Be brief.\nBe naïve."
    assert agent.model.model_name == "tiny"


@pytest.mark.parametrize(
    ("name", "data", "complaint"),
    [
        ("a.toml", b"name = ", "not valid TOML"),
        ("a.toml", b"name = 'caf\xe9'", "save it as UTF-8"),
        ("a.json", b'{"name": "a", "name": "b"}', "given twice"),
        ("a.json", b"[]", "one object"),
        ("a.json", None, "cannot be read"),
    ],
)
def test_a_bad_file_says_why(board, tmp_path, name, data, complaint):
    if data is not None:
        (tmp_path / name).write_bytes(data)
    with pytest.raises(InvalidInput, match=complaint):
        create_agent(board, tmp_path / name)


def test_a_replaced_agent_keeps_its_standing_totals_and_budget(board, hire, endpoint):
    hire(board)
    execute_agent_chat_sync(board, "ada", "Hi")
    set_budget(board, "ada", cost=5)
    standing = Governance(board).record_outcome("ada", True)
    model = {"endpoint": endpoint.url, "model_name": "tiny", "input_cost": 3}
    request = {"name": "ada", "role": "assistant", "maturity": "intern", "model": model}
    agent = create_agent(board, request | {"max_tokens": 50}, replace=True)
    assert (agent.model.input_cost, agent.profile.max_tokens) == (3, 50)
    spending = get_spending(board, "ada")
    assert (Governance(board).get("ada"), spending.calls, spending.max_cost) == (standing, 1, 5)

    create_agent(board, {"name": "bob", "role": "assistant", "model": "ada"})
    with pytest.raises(InvalidAgent, match="a different model is called 'ada'"):
        create_agent(board, request | {"model": model | {"input_cost": 4}}, replace=True)
