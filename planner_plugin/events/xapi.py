"""Conversion of xAPI statements (Experience API 1.0.3, part two) to events."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from planner_plugin.events.fields import EVENT_FIELDS

VOIDING_VERB = "http://adlnet.gov/expapi/verbs/voided"
HINT_VERB_PATTERN = re.compile(r"hint|help|^asked$")  # For the last segment of a verb's IRI.
NUMBER = r"(\d+(?:[.,]\d+)?)"
DURATION_PATTERN = re.compile(
    rf"P(?!$)(?:0+Y)?(?:0+M)?(?:{NUMBER}W)?(?:{NUMBER}D)?"
    rf"(?:T(?!$)(?:{NUMBER}H)?(?:{NUMBER}M)?(?:{NUMBER}S)?)?"
)
SECONDS_PER_UNIT = (604_800, 86_400, 3_600, 60, 1)

Record = Mapping[str, Any]


def is_statement(record: Any) -> bool:
    """Return whether `record` has an xAPI verb, which is an object, and not an event's fields."""
    return isinstance(record, Mapping) and isinstance(record.get("verb"), Mapping)


class StatementConverter:
    """Converts a stream of statements, and tracks which are duplicates or voided.

    Args:
        columns: Extension IRIs by event field. By default, an extension of the context or result
            supplies the field that the last segment of its IRI names.
        is_field: Tests whether a name is that of a field that extensions may supply.

    Attributes:
        voided_ids: Ids of the statements that are voided. A voiding statement may come first or
            last, so the caller filters by them at the end of the stream.
        skipped_counts: Number of statements that yielded no event, by reason.
    """

    def __init__(
        self,
        columns: Mapping[str, str],
        is_field: Callable[[str], bool] = EVENT_FIELDS.__contains__,
    ) -> None:
        self.voided_ids: set[str] = set()
        self.skipped_counts: Counter[str] = Counter()
        self._field_by_iri: dict[str, str | None] = {iri: name for name, iri in columns.items()}
        self._is_default_field = lambda name: is_field(name) and name not in columns
        self._hash_by_id: dict[str, int] = {}
        self._home_page_by_name: dict[str, str | None] = {}

    @property
    def unused_extensions(self) -> list[str]:
        """The IRIs of the extensions that supplied no field."""
        return [iri for iri, name in self._field_by_iri.items() if name is None]

    def convert_statement(self, statement: Record) -> tuple[str, dict[str, Any]] | None:
        """Return a statement's id ("" if absent) and event, or None if it is skipped.

        Raises:
            ValueError: If a property is invalid, or the id is that of a different statement.
        """
        try:
            verb = statement["verb"]["id"]
            if verb == VOIDING_VERB:
                self.voided_ids.add(statement["object"]["id"].lower())
                self.skipped_counts["voiding statement"] += 1
                return None
            if statement["object"].get("objectType", "Activity") != "Activity":
                self.skipped_counts["non-activity statement"] += 1
                return None
            event = self._build_event(statement, verb)
            statement_id = statement.get("id", "").lower()
        except KeyError as error:
            raise ValueError(f"the statement lacks the property {error}.") from None
        except (TypeError, AttributeError, OverflowError):
            raise ValueError("a property of the statement has a type that xAPI forbids.") from None
        if statement_id:
            # A store may return one statement with its time in another zone (section 2.3.1).
            content_hash = hash((verb, event["student"], event["problem"], str(event["outcome"])))
            if statement_id in self._hash_by_id:
                if self._hash_by_id[statement_id] != content_hash:
                    raise ValueError(f"the id {statement_id} is that of a different statement.")
                self.skipped_counts["duplicate statement"] += 1
                return None
            self._hash_by_id[statement_id] = content_hash
        return statement_id, event

    def _build_event(self, statement: Record, verb: str) -> dict[str, Any]:
        result, context = statement.get("result") or {}, statement.get("context") or {}
        duration = result.get("duration")
        event = {
            "student": self._identify_actor(statement["actor"]),
            "time": statement.get("timestamp") or statement.get("stored") or statement["timestamp"],
            "problem": statement["object"]["id"],
            "outcome": "hint" if _is_hint_verb(verb) else _get_outcome(result),
            "seconds": None if duration is None else parse_duration(duration),
        }
        for extensions in (context.get("extensions"), result.get("extensions")):
            for iri, value in (extensions or {}).items():
                if iri not in self._field_by_iri:
                    name = _get_last_segment(iri)
                    self._field_by_iri[iri] = name if self._is_default_field(name) else None
                if field := self._field_by_iri[iri]:
                    event[field] = value
        return event

    def _identify_actor(self, actor: Record) -> str:
        """Return the actor's inverse functional identifier (section 2.4.2.3)."""
        if account := actor.get("account"):
            name, home_page = account["name"], account.get("homePage")
            if self._home_page_by_name.setdefault(name, home_page) != home_page:
                raise ValueError(
                    f"the account {name!r:.60} has two values of homePage, so it may be two "
                    "students. Make the names unique, or use one homePage."
                )
            return name
        if identifier := actor.get("mbox") or actor.get("mbox_sha1sum") or actor.get("openid"):
            return identifier.removeprefix("mailto:")
        raise ValueError("actor has no account, mbox, mbox_sha1sum or openid.")


def convert_statements(
    statements: Iterable[Record], columns: Mapping[str, str]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the index and event of each of `statements` that is neither skipped nor voided."""
    converter, converted = StatementConverter(columns), []
    for index, statement in enumerate(statements):
        try:
            if entry := converter.convert_statement(statement):
                converted.append((index, *entry))
        except ValueError as error:
            raise ValueError(f"events[{index}]: {error}") from None
    for index, statement_id, event in converted:
        if statement_id not in converter.voided_ids:
            yield index, event


@lru_cache(maxsize=2**16)
def parse_duration(text: str) -> float:
    """Return the seconds in an ISO 8601 duration. Years and months have no fixed length.

    Examples:
        >>> parse_duration("PT1M2.5S")
        62.5
    """
    if not (match := DURATION_PATTERN.fullmatch(text)):
        raise ValueError(f"result.duration is {text!r:.60}, not a duration such as PT1M2.5S.")
    amounts = (float(amount.replace(",", ".")) for amount in match.groups("0"))
    return sum(amount * unit for amount, unit in zip(amounts, SECONDS_PER_UNIT, strict=True))


def _get_outcome(result: Record) -> Any:
    """Return `success` as 0 or 1, else the score scaled to [0, 1], else None."""
    if (success := result.get("success")) is not None:
        return int(success) if isinstance(success, bool) else success
    score = result.get("score") or {}
    if not all(isinstance(value, int | float) and math.isfinite(value) for value in score.values()):
        raise ValueError(f"result.score is {score!r:.80}, whose values must be finite numbers.")
    if "scaled" in score:
        return max(score["scaled"], 0)  # xAPI allows [-1, 1].
    if "raw" in score and score.get("max", 0) > (minimum := score.get("min", 0)):
        return (score["raw"] - minimum) / (score["max"] - minimum)
    return score.get("raw")


@lru_cache(maxsize=1024)
def _is_hint_verb(iri: str) -> bool:
    return bool(HINT_VERB_PATTERN.search(_get_last_segment(iri)))


def _get_last_segment(iri: str) -> str:
    return re.split(r"[/#:]", iri.rstrip("/"))[-1].lower()
