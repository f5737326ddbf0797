"""A policy card: a TOML file of metadata that a model file lacks."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from policies.io.archive import read_model_file


class Card(BaseModel):
    """A card's fields. Paths are relative to its directory. Each alias is the key in the TOML file.

    Attributes:
        policy: The SPEC of a model or a function.
        features: Names of its inputs, in order.
        actions: Names of its outputs, in order.
        normalize: For a Stable-Baselines3 zip, the file that `VecNormalize.save` wrote, or False
            if the model takes raw observations.
        q_values: For ONNX, whether the output is a score for each action.
        trained_on: The training logs, whose students are excluded from evaluation.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    policy: Annotated[str, Field(alias="policy")]
    features: Annotated[list[str], Field(alias="features")] = []
    actions: Annotated[list[str], Field(alias="actions")] = []
    normalize: Annotated[str | Literal[False] | None, Field(alias="normalize")] = None
    q_values: Annotated[bool, Field(alias="q_values")] = False
    trained_on: Annotated[list[str], Field(alias="trained_on")] = []

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read and validate the card at `path`."""
        with read_model_file(path, "a policy card") as data:
            try:
                card = cls.model_validate(tomllib.loads(data.decode("utf-8-sig")))
            except ValidationError as error:
                problems = "; ".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors())
                keys = ", ".join(str(field.alias) for field in cls.model_fields.values())
                raise ValueError(f"{problems}. A card's keys are {keys}.") from error
            if card.policy.lower().endswith(".toml"):
                raise ValueError(f"its policy {card.policy} is another card. Name the model.")
            for key, value, suffix in [
                ("normalize", card.normalize, ".zip"),
                ("q_values", card.q_values, ".onnx"),
            ]:
                if value and not card.policy.lower().endswith(suffix):
                    raise ValueError(f"{key} applies only to a {suffix} model. Remove it.")
            return card
