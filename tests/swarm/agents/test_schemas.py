import pytest
from pydantic import BaseModel, field_validator

from swarm import InvalidInput, SwarmAgent, Task
from swarm.agents import InvalidAgent, InvalidReply, Role, agent_handlers, typed_payload
from swarm.agents import execute_agent_chat_sync as chat
from tests.swarm.agents.endpoint import Refusal, json_reply, reply

BALLOT = {"choices": ["approve", "reject"]}


class City(BaseModel):
    name: str
    people: int


class CheckedCity(City):
    @field_validator("name")
    @classmethod
    def capitalised(cls, name):
        if not name.istitle():
            raise ValueError("begin with a capital")
        return name


PARIS = {"name": "Paris", "people": 2}


def test_a_tasks_schema_is_sent_and_its_result_has_data(board, hire, endpoint, work):
    hire(board)
    endpoint.script = [
        reply('<think>{}</think>Here:\n```json\n{"name": "Paris", "people": 2}\n```')
    ]
    result = work(typed_payload(City, country="France")).result
    assert result["data"] == result["vote"] == PARIS
    sent = endpoint.requests[0]["response_format"]["json_schema"]
    assert (sent["schema"], sent["strict"]) == (City.model_json_schema(), False)
    assert "country: France" in endpoint.said()[1] and endpoint.said()[1].count("People") == 1


@pytest.mark.parametrize(
    ("first", "fault"),
    [
        ('{"name": "Paris", "people": "many"}', "$.people: 'many' is not of type 'integer'"),
        ("Paris, of course", "not JSON"),
        ('{"name": "Paris", "people": NaN}', "not JSON"),
        ('{"name": "Paris", "people": 1e999}', "not JSON"),
    ],
)
def test_one_repair_is_tried(board, hire, endpoint, work, outcomes, first, fault):
    hire(board, role=Role(capabilities=["question"], output_schema=City), model={"input_cost": 1e6})
    endpoint.script = [reply(first), json_reply(PARIS)]
    result = work().result
    assert (result["data"], result["cost"], result["usage"]["prompt_tokens"]) == (PARIS, 62, 62)
    assert all(words in endpoint.said()[-1] for words in ("Well?", first, fault))
    assert outcomes() == (1, 0)


def test_a_failed_repair_is_one_failed_attempt(board, hire, endpoint, work, outcomes):
    hire(board)
    endpoint.script = [reply("{}"), reply('{"name": "Lyon"}')]
    task = work(typed_payload(City))
    assert task.status == "FAILED"
    assert "'people' is a required" in task.result["error"] and "Lyon" in task.result["error"]
    assert (len(endpoint.requests), outcomes()) == (2, (0, 1))


def test_a_repair_fits_beside_a_long_reply(board, hire, endpoint, work):
    hire(board, model={"context_limit": 1500})
    endpoint.script = [reply("word " * 800), json_reply(PARIS)]
    assert work(typed_payload(City)).result["data"] == PARIS


def test_in_python_a_models_own_validators_apply(board, hire, endpoint):
    hire(board)
    wrong = json_reply(PARIS | {"name": "paris"})
    endpoint.script = [wrong, json_reply(PARIS), wrong, wrong]
    assert chat(board, "ada", "A city?", output_schema=CheckedCity).data == PARIS
    with pytest.raises(InvalidReply, match="begin with a capital"):
        chat(board, "ada", "A city?", output_schema=CheckedCity)


def test_a_task_or_a_role_stores_the_schema_of_a_model_with_validators():
    schema = CheckedCity.model_json_schema()
    assert typed_payload(CheckedCity) == {"output_schema": schema}
    assert Role(name="guide", output_schema=CheckedCity).output_schema == schema


def test_a_workers_validators_apply_to_a_task_with_the_same_schema(board, hire, endpoint):
    hire(board)
    endpoint.script = [json_reply(PARIS | {"name": "paris"}), json_reply(PARIS)]
    payload = typed_payload(CheckedCity)
    task_id = board.post(Task(task_type="question", payload=payload))
    handlers = agent_handlers(board, "ada", output_schema=CheckedCity)
    SwarmAgent("ada", board, handlers=handlers).work_cycle()
    assert board.get(task_id).result["data"] == PARIS


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "text"},
        {"$ref": "#/$defs/gone"},
        {"type": "object", "$ref": "#/type"},
        {"$schema": 1},
        "City",
        "remote",
    ],
)
def test_a_bad_schema_is_refused_before_any_call(board, hire, endpoint, work, outcomes, schema):
    if schema == "remote":
        schema = {"$ref": f"{endpoint.url}/schema.json"}
    hire(board)
    with pytest.raises(InvalidInput, match="output schema"):
        typed_payload(schema)
    with pytest.raises(InvalidAgent, match=r"role\.output_schema"):
        hire(board, "bob", role={"output_schema": schema})
    assert "output schema" in work({"output_schema": schema}, max_retries=3).result["error"]
    assert (endpoint.requests, outcomes()) == ([], (0, 0))


@pytest.mark.parametrize(
    ("script", "vote"),
    [
        ([json_reply({"choice": "reject", "reason": "I cannot approve it"})], "reject"),
        ([json_reply({"choice": "reject"})], "reject"),
        ([json_reply({"choice": "maybe"}), json_reply({"choice": "approve"})], "approve"),
        ([json_reply({"choice": "maybe"})] * 2, None),
        (
            [reply('Here:\r\n```json\r\n{"choice": "reject", "reason": "approve?"}\r\n```')],
            "reject",
        ),
        ([reply('Sure: {"choice": "maybe", "reason": "some would approve"}')] * 2, None),
        ([reply("Approve.")], "approve"),
        ([reply("<think>Approve?</think> **REJECT**")], "reject"),
        ([reply("Approve? Over my dead body."), reply("reject")], "reject"),
        ([reply("Only a fool would approve this.")] * 2, None),
    ],
)
def test_choices_are_a_schema(board, hire, endpoint, work, script, vote):
    hire(board)
    endpoint.script = list(script)
    assert work(BALLOT).result["vote"] == vote
    assert len(endpoint.requests) == len(script)
    sent = endpoint.requests[0]["response_format"]["json_schema"]
    assert sent["strict"] and sent["schema"]["properties"]["choice"]["enum"] == BALLOT["choices"]


@pytest.mark.parametrize("is_declared", [True, False])
def test_an_endpoint_without_schemas_is_asked_in_words(board, hire, endpoint, work, is_declared):
    hire(board, model={"supports_schema": not is_declared})
    refusal = Refusal(400, {"message": "This response_format type is unavailable now"})
    endpoint.script = [json_reply(PARIS)] if is_declared else [refusal, json_reply(PARIS)]
    assert work(typed_payload(City)).result["data"] == PARIS
    assert "response_format" not in endpoint.requests[-1] and "People" in endpoint.said()[1]


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"anyOf": [{"type": "string"}, {"$ref": "#"}]},
        {"$dynamicAnchor": "a", "not": {"$dynamicRef": "#a"}},
        {"$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"allOf": [{"$ref": "#/$defs/a"}]}}},
    ],
)
def test_a_schema_that_is_defined_as_itself_is_refused(schema):
    with pytest.raises(InvalidInput, match="is defined as itself"):
        typed_payload(schema)


def test_a_schema_may_refer_to_itself_for_a_part(board, hire, endpoint, work):
    hire(board)
    endpoint.script = [json_reply({"next": {"next": {}}})]
    chain = {"type": "object", "properties": {"next": {"$ref": "#"}}}
    assert work(typed_payload(chain)).result["data"] == {"next": {"next": {}}}
