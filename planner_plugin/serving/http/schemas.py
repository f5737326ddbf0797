"""Request and response bodies. Class names and docstrings appear in the OpenAPI document."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

FLAG_KEY = "pedagogical-policy"
EVENTS_DESCRIPTION = "The student's raw events so far, for a plan fitted on a prepared log."


class Context(BaseModel):
    """The student id, with each feature of the initial observation as an additional property."""

    model_config = ConfigDict(strict=True, extra="allow")

    targetingKey: str | None = Field(default=None, description="The student's id.")
    course: str = Field(default="", description="A retake under a new course starts a new episode.")
    cluster: str | int | float | None = Field(
        default=None, description="The student's class. Its students share the random draw."
    )
    events: list[dict[str, Any]] | float | None = Field(
        default=None, description=EVENTS_DESCRIPTION
    )


class EvaluationRequest(BaseModel):
    """An OFREP evaluation request."""

    context: Context = Field(default_factory=Context)


class Metadata(BaseModel):
    """Details of a policy assignment."""

    subgroup: str = Field(description="Empty for an incomplete or out-of-distribution observation.")
    propensity: float = Field(description="Probability of assigning this policy to this student.")
    reason: str
    plan: str = Field(description="SHA-256 of the plan under which the student was enrolled.")


class Evaluation(BaseModel):
    """A successful OFREP evaluation. `value` and `variant` are the assigned policy's name."""

    key: str = FLAG_KEY
    value: str
    variant: str
    reason: Literal["TARGETING_MATCH", "SPLIT", "STATIC"]
    metadata: Metadata


class Failure(BaseModel):
    """An error in the OFREP format."""

    key: str = FLAG_KEY
    errorCode: str
    errorDetails: str


class BulkEvaluation(BaseModel):
    """The response to an OFREP bulk evaluation."""

    flags: list[Evaluation | Failure]


class EpisodeRequest(BaseModel):
    """The fields common to all requests about an episode."""

    model_config = ConfigDict(strict=True, extra="forbid")

    student: str
    course: str = ""
    applied_policy: str | None = Field(
        default=None,
        description="The policy that the tutor follows, if it may not be the one assigned.",
    )


class ActionRequest(EpisodeRequest):
    """Requests an action or, with `action` and `propensity`, records the tutor's own action."""

    step: int = Field(description="Index of the student's decision. A retry repeats the index.")
    observation: dict[str, Any] | None = None
    events: list[dict[str, Any]] | None = Field(default=None, description=EVENTS_DESCRIPTION)
    available_actions: list[str] | None = Field(
        default=None, description="The actions that the tutor can take now. By default, all."
    )
    reward: float | None = Field(
        default=None, description="This step's reward. Repeat the request with it once it is known."
    )
    override: bool = Field(
        default=False, description="True if a teacher chose `action` in place of the drawn one."
    )
    action: str | None = None
    propensity: float | dict[str, float] | None = Field(
        default=None,
        description="The tutor's probability of that action, or of every action by name.",
    )

    @model_validator(mode="after")
    def check_action_and_propensity(self) -> Self:
        """Raise ValueError unless `action` accompanies `propensity` or `override`."""
        if (self.action is not None) != (self.propensity is not None or self.override):
            raise ValueError("give action with propensity or override, or none of them")
        return self


class Action(BaseModel):
    """The recorded action, its probability and the applied policy."""

    action: str
    propensity: float
    policy: str


class OutcomeRequest(EpisodeRequest):
    """Records the outcome of an episode."""

    reward: float = Field(description="The episode's outcome, in the unit of the plan's logs.")
    revision: int = Field(default=0, description="A higher number replaces an earlier outcome.")


class Receipt(BaseModel):
    """The time at which an outcome was recorded."""

    recorded_at: str


class Health(BaseModel):
    """The service status and the SHA-256 of the served plan."""

    status: Literal["ok"] = "ok"
    plan: str
