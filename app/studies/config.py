"""A study's settings, from a TOML file or from the form on the Studies page."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from pbrl.config import ConfigModel, validate_model
from pbrl.errors import make_unknown_name_error
from storage.formats.config_files import read_toml
from teachers.registry import HUMAN, TEACHER_TYPES, VLM
from teachers.spec import TeacherSpec, parse_teacher

PEOPLE_GROUP = "people"
"""The name of the group that pools all participants in a comparison."""
MAX_PAIRS, MAX_ALLOCATIONS = 10_000, 100_000
MAX_SECONDS_PER_PAIR = 3600
MATCHABLE_KINDS = [kind for kind, type_ in TEACHER_TYPES.items() if type_.parameter == "rate" and kind != "custom"]
PAIR_SET_SETTINGS = (
    "pairs",
    "stratify",
    "people_per_pair",
    "practice",
    "gold",
    "gold_teacher",
    "repeats",
    "teachers",
    "matched",
)
"""The settings that do not apply to a live run."""

DEFAULT_INSTRUCTIONS = (
    "You will see pairs of clips of a robot, with its goal above them. Read the goal each time, because it may change. "
    "Watch both clips to the end, then choose the one that does better at that goal.\n\nChoose Tie if they do equally "
    "well, and Can\N{RIGHT SINGLE QUOTATION MARK}t tell if you cannot judge. Undo takes your last answer back."
)

StratificationFeature = Literal["return_gap", "distance", "magnitude"]
LongText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=20_000)]
ShortText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=90)]
CheckCount = Annotated[int, Field(ge=0, le=100, strict=True)]


class MatchedTeacherConfig(ConfigModel):
    """A simulated teacher of `kind` whose error rate is set to the measured error rate of the group `to`."""

    kind: str
    to: str = PEOPLE_GROUP

    @field_validator("kind")
    @classmethod
    def _validate_kind(cls, kind: str) -> str:
        if kind not in MATCHABLE_KINDS:
            raise ValueError(f"kind {kind!r} has no rate parameter. Choose from: {', '.join(MATCHABLE_KINDS)}")
        return kind

    @field_validator("to")
    @classmethod
    def _normalize_target(cls, to: str) -> str:
        return to if to == PEOPLE_GROUP else parse_teacher(to).name


class StudyConfig(ConfigModel):
    name: ShortText
    consent: LongText
    pair_set: ShortText | None = None
    run: ShortText | None = None
    """The live run whose queries the participants answer, or None if `pair_set` is given."""
    title: ShortText = "Which robot does better?"
    instructions: LongText = DEFAULT_INSTRUCTIONS
    pairs: Annotated[int, Field(ge=1, le=MAX_PAIRS, strict=True)] = 100
    stratify: tuple[StratificationFeature, ...] = ()
    people_per_pair: Annotated[int, Field(ge=1, le=1000, strict=True)] = 3
    pairs_per_person: Annotated[int, Field(ge=1, le=1000, strict=True)] = 50
    practice: CheckCount = 3
    gold: CheckCount = 4
    gold_teacher: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = None
    """The teacher whose labels on `pair_set` mark the gold pairs and their answers. If None, the true returns do."""
    repeats: CheckCount = 4
    teachers: Annotated[tuple[str, ...], Field(max_length=20)] = ()
    matched: Annotated[tuple[MatchedTeacherConfig, ...], Field(max_length=20)] = ()
    lease_minutes: Annotated[float, Field(gt=0, le=7 * 24 * 60)] = 15
    seconds_per_pair: Annotated[float, Field(gt=0, le=MAX_SECONDS_PER_PAIR)] = 7
    """Used only by the plan. The default assumes a clip of two to four seconds, watched about twice.

    For imported video, `select_pairs` replaces the default with an estimate from the clips' durations.
    """
    completion_code: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,40}$")] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32, strict=True)] = 0

    @field_validator("teachers")
    @classmethod
    def _normalize_teachers(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        specs = list(map(parse_teacher, texts))
        if any(spec.kind == HUMAN for spec in specs):
            raise ValueError(f"expected simulated teachers and VLMs, not {HUMAN!r}: people join by their links")
        return tuple(dict.fromkeys(spec.name for spec in specs))

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.pair_set is None) == (self.run is None):
            raise ValueError("give either pair_set or run, but not both")
        if self.run and (conflicts := [name for name in PAIR_SET_SETTINGS if name in self.model_fields_set]):
            raise ValueError(f"{conflicts[0]} cannot be combined with run, because a live run selects its own pairs")
        if (label_count := self.target_label_count) > MAX_ALLOCATIONS:
            raise ValueError(f"pairs times people_per_pair is {label_count:,}; the maximum is {MAX_ALLOCATIONS:,}")
        targets = [PEOPLE_GROUP, *(spec.name for spec in self.teacher_specs if spec.kind == VLM)]
        if unknown_targets := [match.to for match in self.matched if match.to not in targets]:
            raise make_unknown_name_error("teacher to match", unknown_targets[0], targets)
        return self

    @property
    def teacher_specs(self) -> list[TeacherSpec]:
        return list(map(parse_teacher, self.teachers))

    @property
    def target_label_count(self) -> int:
        return self.pairs * self.people_per_pair

    @property
    def main_trial_count(self) -> int:
        """The number of trials per participant, excluding practice, gold and repeat trials."""
        return self.pairs_per_person if self.run else min(self.pairs_per_person, self.pairs)

    @property
    def consent_version(self) -> str:
        return hashlib.sha256(self.consent.encode()).hexdigest()[:12]

    def to_stored_values(self) -> dict[str, Any]:
        """Return all settings, including defaults, so that a later release's defaults cannot change the study."""
        return self.model_dump(mode="json", exclude=set(PAIR_SET_SETTINGS) if self.run else None)


def parse_config(values: Mapping[str, Any]) -> StudyConfig:
    return validate_model(StudyConfig, values, "study setting")


def read_config(path: Path) -> StudyConfig:
    return parse_config(read_toml(path, "study file"))
