from datetime import date

import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    RootModel,
    SecretStr,
    computed_field,
)
from pydantic.alias_generators import to_camel

from swarm import InvalidInput
from swarm._execution.outcomes import storable_result


class Aliased(BaseModel):
    total_cents: int = Field(0, alias="totalCents")


class Generated(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    due_on: date


class TwoAliases(BaseModel):
    one: int = Field(0, validation_alias="in", serialization_alias="out")
    two: int = Field(0, validation_alias=AliasChoices("b", "c"))
    three: int = Field(0, validation_alias=AliasPath("deep", 1, "x"))


class Nested(BaseModel):
    items: list[Aliased]
    by_name: dict[str, Aliased]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")
    raw: Json[list[int]]

    @computed_field
    def size(self) -> int:
        return len(self.raw)


TWO = TwoAliases.model_validate({"in": 1, "c": 2, "deep": [0, {"x": 3}]})


@pytest.mark.parametrize(
    "model",
    [
        Aliased(totalCents=5),
        Generated(dueOn=date(2030, 1, 2)),
        Nested(items=[Aliased(totalCents=5)], by_name={"a": Aliased(totalCents=1)}),
        RootModel[list[Aliased]]([Aliased(totalCents=5)]),
        Strict(raw="[1, 2]"),
    ],
)
def test_a_returned_model_validates_back_to_an_equal_one(model):
    assert type(model).model_validate(storable_result(model)) == model


def test_field_names_and_computed_fields_are_kept_where_they_read_back():
    class Either(Aliased, populate_by_name=True):
        @computed_field
        def dollars(self) -> float:
            return self.total_cents / 100

    assert storable_result(Either(totalCents=50)) == {"total_cents": 50, "dollars": 0.5}


class Login(Aliased):
    key: SecretStr


@pytest.mark.parametrize("model", [Login(totalCents=5, key="k"), TWO])
def test_a_model_that_would_read_back_changed_is_refused(model):
    with pytest.raises(InvalidInput, match=f"a {type(model).__name__}, would not read back"):
        storable_result(model)
