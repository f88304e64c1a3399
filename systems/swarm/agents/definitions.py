"""What an agent is made of, as users write it and as the board keeps it. No I/O."""

from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar
from urllib.parse import urlsplit

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, Tag, model_validator

from swarm._queries.authorization import Maturity
from swarm._util.validation import as_seconds, check_name
from swarm.agents.schemas import json_schema_of
from swarm.task import TaskType

BIG_FIVE = ("openness", "conscientiousness", "extraversion", "agreeableness", "neuroticism")


def _folded(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("write bounds as [lowest, highest]")
    return bounds


def _endpoint(url: str) -> str:
    parts = urlsplit(url := url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("give the API's base URL, such as http://localhost:8080/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("a URL with a password or query is not stored; for a key, use api_key_env")
    if parts.path.rstrip("/").endswith("/chat/completions"):
        raise ValueError("give the API's base URL, without /chat/completions")
    return url


def _variable(name: str) -> str:
    # Upper case is required so that an API key, pasted here by mistake, is refused and not stored.
    if not (name.isascii() and name.isidentifier() and name.isupper()):
        raise ValueError(
            "give the upper-case name of the variable that holds the key, such as MY_API_KEY, "
            "and not the key"
        )
    return name


Name = Annotated[str, AfterValidator(lambda name: check_name(name.strip(), "a name"))]
Word = Annotated[Name, BeforeValidator(_folded)]
Level = Annotated[str, AfterValidator(lambda name: Maturity(name).value)]
Text = Annotated[str, Field(max_length=1_000_000)]
Score = Annotated[float, Field(ge=0, le=100)]
Temperature = Annotated[float, Field(ge=0, le=2)]
ScoreBounds = Annotated[tuple[Score, Score], AfterValidator(_ordered)]
TemperatureBounds = Annotated[tuple[Temperature, Temperature], AfterValidator(_ordered)]


class Definition(BaseModel):
    """The base of agents' models. Errors never show the input, which may be a misplaced key."""

    model_config = pydantic.ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        hide_input_in_errors=True,
    )

    @staticmethod
    def spell(key: object) -> str:
        """Normalise a field's name: `API-Key-Env` becomes `api_key_env`."""
        return str(key).strip().lower().replace("-", "_")

    @model_validator(mode="before")
    @classmethod
    def _any_spelling(cls, data: object) -> object:
        """Accept fields in any spelling. If one is given twice, the second is unknown."""
        if not isinstance(data, dict):
            return data
        absent, tidy = set(cls.model_fields) - data.keys(), {}
        for key, value in data.items():
            plain = cls.spell(key)
            tidy[plain if plain in absent else key] = value
            absent.discard(plain)
        return tidy

    def to_record(self) -> dict[str, Any]:
        """The fields as JSON data, as the board stores them."""
        return self.model_dump(mode="json")

    @classmethod
    def from_record(cls, data: dict[str, Any]) -> Self:
        """Load stored data, ignoring any fields that a later version has added."""
        return cls.model_validate(data, extra="ignore")


class Part(Definition):
    """A personality, role or model. Agents share parts by `name`, by default their agent's."""

    kind: ClassVar[str]
    collection: ClassVar[str]

    name: Name | None = None


class Personality(Part):
    """The Big Five and any further `traits`, each from 0 to 100, and `instructions` in words."""

    kind, collection = "personality", "personalities"

    openness: Score = 50
    conscientiousness: Score = 50
    extraversion: Score = 50
    agreeableness: Score = 50
    neuroticism: Score = 50
    traits: dict[Word, Score] = Field(default_factory=dict)
    instructions: Text = ""

    @model_validator(mode="after")
    def _each_trait_once(self) -> Self:
        if repeated := [trait for trait in BIG_FIVE if trait in self.traits]:
            raise ValueError(f"{repeated[0]} is one of the Big Five; set it beside `traits`")
        return self

    @property
    def scores(self) -> dict[str, float]:
        """Every trait's score: the Big Five, and then `traits`."""
        return {trait: getattr(self, trait) for trait in BIG_FIVE} | self.traits


class Role(Part):
    """What an agent does. `capabilities` are the task types it takes, and `constraints` are rules
    in words.

    Bounds are [lowest, highest], both allowed. `modalities` are those its model must have.
    `output_schema`, a JSON Schema or a pydantic model, is what its replies must follow. With
    `max_follow_ups` above 0 it is a planner, which answers a task with up to that many new ones.
    """

    kind, collection = "role", "roles"

    description: Text = ""
    capabilities: list[Name] = Field(default_factory=list)
    constraints: list[Text] = Field(default_factory=list)
    trait_bounds: dict[Word, ScoreBounds] = Field(default_factory=dict)
    temperature_bounds: TemperatureBounds = (0, 2)
    modalities: list[Word] = Field(default_factory=lambda: ["text"])
    output_schema: Annotated[dict[str, Any], BeforeValidator(json_schema_of)] | None = None
    max_follow_ups: int = Field(default=0, ge=0, le=1000)

    @model_validator(mode="after")
    def _one_schema(self) -> Self:
        if self.max_follow_ups and self.output_schema is not None:
            raise ValueError("a planner's reply is its plan; leave out output_schema")
        return self


class Model(Part):
    """A model at an endpoint. Limits are in tokens, and costs are per million tokens.

    Under a cap on cost a model needs both prices, unless `free` says that a price of 0 is true.
    `timeout` is the longest silence, in seconds, before and between the pieces of a reply.
    `output_parameter` is the name under which the endpoint takes the output limit.
    `outage_timeout` is how long a worker waits, in seconds, for an endpoint that is down.
    `limit` names a resource whose limit all calls to this model share; see `TaskBoard.set_limit`.
    """

    kind, collection = "model", "models"

    endpoint: Annotated[str, Field(max_length=2000), AfterValidator(_endpoint)]
    model_name: Name
    api_key_env: Annotated[str, Field(max_length=200), AfterValidator(_variable)] | None = None
    context_limit: int = Field(default=8192, gt=0)
    output_limit: int = Field(default=1024, gt=0)
    output_parameter: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    modalities: list[Word] = Field(default_factory=lambda: ["text"])
    input_cost: float = Field(default=0, ge=0)
    output_cost: float = Field(default=0, ge=0)
    free: bool = False
    available: bool = True
    timeout: Annotated[float, BeforeValidator(as_seconds)] = Field(default=120, gt=0)
    outage_timeout: Annotated[float, BeforeValidator(as_seconds)] = Field(default=900, gt=0)
    supports_temperature: bool = True
    supports_schema: bool = True
    limit: Name | None = None

    def why_unpriced(self) -> str | None:
        """Why the cost of a call is unknown, if it is."""
        prices = {"input_cost": self.input_cost, "output_cost": self.output_cost}
        if self.free or not (missing := [name for name, price in prices.items() if not price]):
            return None
        return (
            f"the model {self.name!r} has no {' or '.join(missing)}, so it is not called under a "
            "cap on cost; set that, or free = true if 0 is right, and run `swarm agents create "
            "FILE --replace`; or cap tokens instead"
        )


P = TypeVar("P", bound=Part)
_NameOr = Annotated[
    Annotated[Name, Tag("named")] | Annotated[P, Tag("defined")],
    pydantic.Discriminator(lambda value: "named" if isinstance(value, str) else "defined"),
    pydantic.SerializeAsAny(),  # or a dump would call that, and swallow an interrupt in it
]


class AgentRequest(Definition):
    """An agent to create. Each part is the name of an existing one, or a definition.

    Left out, `capabilities` are the role's, `max_tokens` is the model's output limit, and
    `temperature` is the nearest to 0.7 that the role allows. With `accept_cut_replies`, a reply
    that reaches `max_tokens` still completes its task. With `accept_cut_input`, results of
    dependencies that do not fit the context lose their middles, where the task would fail.
    """

    name: Name
    role: _NameOr[Role]
    model: _NameOr[Model]
    personality: _NameOr[Personality] = Field(default_factory=Personality)
    description: Text = ""
    maturity: Level = Maturity.STUDENT.value
    capabilities: list[Name] | None = None
    temperature: Temperature | None = None
    max_tokens: Annotated[int, Field(gt=0)] | None = None
    accept_cut_replies: bool = False
    accept_cut_input: bool = False

    def part_name(self, kind: type[Part]) -> str:
        """The name of the request's personality, role or model."""
        wanted: str | Part = getattr(self, kind.kind)
        return wanted if isinstance(wanted, str) else wanted.name or self.name


class AgentProfile(Definition):
    """An agent as the board keeps it. Its parts are named, and its settings are settled."""

    name: str
    description: str = ""
    personality: str
    role: str
    model: str
    capabilities: list[str]
    temperature: float
    max_tokens: int
    accept_cut_replies: bool = False
    accept_cut_input: bool = False
    own_parts: list[str] = Field(default_factory=list)  # the kinds that were made for it alone
    created_at: float = 0


def built_in_roles() -> list[Role]:
    return [
        Role(
            name="analyst",
            description="You analyse code, and report what it does and where it fails.",
            capabilities=[TaskType.CODE_ANALYSIS],
            constraints=["Claim only what the code in front of you shows."],
            trait_bounds={"conscientiousness": (50, 100)},
            temperature_bounds=(0, 0.7),
        ),
        Role(
            name="assistant",
            description="You answer questions clearly and briefly.",
            capabilities=["question"],
        ),
        Role(
            name="explorer",
            description="You propose a solution, and say what it costs and what it risks.",
            capabilities=[TaskType.SOLUTION_EXPLORATION],
            trait_bounds={"openness": (50, 100)},
            temperature_bounds=(0.5, 1.5),
        ),
        Role(
            name="planner",
            description="You break a goal into a few tasks, for others to carry out.",
            capabilities=["plan"],
            constraints=[
                "Give each task its own short id, and a description that stands by itself.",
                "In depends_on, list the ids of the earlier tasks whose results it needs.",
            ],
            temperature_bounds=(0, 1),
            max_follow_ups=20,
        ),
        Role(
            name="researcher",
            description="You find what was asked for in the material that you are given.",
            capabilities=[TaskType.PARALLEL_SEARCH],
            constraints=["Say so when the material does not hold the answer."],
            temperature_bounds=(0, 1),
        ),
        Role(
            name="reviewer",
            description="You review work, and give your verdict first and your reasons after.",
            capabilities=[TaskType.DISTRIBUTED_REVIEW],
            constraints=["Name each fault, and where it is."],
            trait_bounds={"conscientiousness": (50, 100), "agreeableness": (0, 80)},
            temperature_bounds=(0, 0.7),
        ),
    ]
