"""Creating a model-backed agent.

Each request defines a new personality, role and model, on a board with the default durability that
already has many agents. Each service is also timed alone. No model is called.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.measurement import Figure, Run, milliseconds, require, timed, under
from swarm import TaskBoard
from swarm.agents import (
    AgentRequest,
    Draft,
    Model,
    ModelService,
    Personality,
    PersonalityService,
    Role,
    RoleService,
    ValidationService,
    create_agent,
    list_agents,
)


def parts(name: str) -> tuple[Personality, Role, Model]:
    return (
        Personality(name=name, openness=80, traits={"patience": 70}, instructions="Be brief."),
        Role(name=name, capabilities=["review"], trait_bounds={"openness": (60, 100)}),
        Model(name=name, endpoint="http://model.invalid/v1", model_name="any"),
    )


def request(name: str) -> AgentRequest:
    personality, role, model = parts(name)
    return AgentRequest(name=name, personality=personality, role=role, model=model)


def measure(run: Run) -> Iterator[Figure]:
    agents, rounds = run.size(200, quick=5), run.size(50, quick=3)
    seconds: dict[str, list[float]] = defaultdict(list)
    with TaskBoard(run.directory()) as board:
        for number in range(agents):
            create_agent(board, request(f"older-{number}"))
        services: list[Any] = [PersonalityService(board), RoleService(board), ModelService(board)]
        for number in range(rounds):
            creation = partial(create_agent, board, request(f"new-{number}"))
            seconds["Create an agent"].append(timed(creation))

            name = f"spare-{number}"
            for service, part in zip(services, parts(name), strict=True):
                started = time.perf_counter()
                service.create(part)
                found = service.resolve(name)
                label = f"{type(service).__name__}: store a part and find it"
                seconds[label].append(time.perf_counter() - started)
                require(found == part, f"the {part.kind} did not come back")

            started = time.perf_counter()
            problems = ValidationService(board).validate(Draft(request(name), *parts(name)))
            seconds["ValidationService: check a request"].append(time.perf_counter() - started)
            require(not problems, f"a sound request has problems: {problems}")
        require(len(list_agents(board)) == agents + rounds, "agents are missing")
    for label, samples in seconds.items():
        target = under(1000 if label == "Create an agent" else 200)
        note = f"slowest {1000 * max(samples):.1f} ms, beside {agents} agents"
        yield Figure.median(label, milliseconds(samples), "ms", target, note)
