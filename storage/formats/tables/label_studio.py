"""Convert the JSON, JSON_MIN and CSV exports of a Label Studio project that uses the Pairwise tag."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import pandas as pd

from pbrl.data.labels import Choice, TeacherKind
from pbrl.errors import InputError
from storage.formats.label_file import ReadOptions
from storage.formats.tables.columns import match_columns
from storage.formats.tables.items import ITEM_COLUMNS, SEGMENT_COLUMNS
from storage.formats.tables.values import parse_numbers

_SELECTED_PATTERN = r"""^\[?\{.*["']selected["']:\s*["'](\w+)["']"""
_METADATA = ("id", "annotator", "annotation_id", "lead_time", "created_at", "updated_at", "agreement")


def is_full_export(tasks: list[Any]) -> bool:
    """Return True if `tasks` has the nested annotations of a full JSON export."""
    return any(isinstance(task, dict) and "annotations" in task for task in tasks)


def flatten_annotations(tasks: list[Any]) -> Iterator[dict[str, Any]]:
    """Yield one record per annotation. Each includes its task's `data`, which can contain features and returns."""
    for task_number, task in enumerate(tasks, start=1):
        try:
            data = task.get("data", {})
            pair = _make_pair_name(task["id"], data, _find_identity_headings(tuple(data)))
            for annotation in task["annotations"]:
                author, seconds = annotation["completed_by"], annotation.get("lead_time")
                yield {
                    "pair": pair,
                    "teacher_kind": TeacherKind.HUMAN,
                    **data,
                    "teacher": author["id"] if isinstance(author, dict) else author,
                    "choice": _extract_choice(annotation, task_number),
                    "response_ms": None if seconds is None else 1000 * float(seconds),
                    "created_at": annotation.get("created_at"),
                }
        except InputError:
            raise
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise InputError(f"Task {task_number} is not in Label Studio's full JSON format ({error!r}).") from error


def is_flat_export(cells: pd.DataFrame) -> bool:
    """Return True if `cells` has the columns of a CSV or JSON_MIN export."""
    return {"id", "annotator", "annotation_id"} <= set(cells.columns) and not cells.columns.has_duplicates


def convert_flat_export(cells: pd.DataFrame, options: ReadOptions) -> tuple[pd.DataFrame, ReadOptions]:
    """Return a CSV or JSON_MIN export with plain values in its cells, and `options` with its column mapping."""
    cells = cells[cells["annotation_id"].fillna("") != ""].fillna("")  # A task without annotations has no label.
    result_headings = [name for name in cells if cells[name].str.match(_SELECTED_PATTERN).any()]
    if not result_headings:
        return cells, options
    if len(result_headings) > 1 and "choice" not in options.columns:
        raise InputError(f"Found pairwise results in {result_headings}. Select one with --column choice=HEADING.")
    converted = {
        heading: cells[heading].str.extract(_SELECTED_PATTERN)[0].fillna(cells[heading]).replace("", Choice.SKIP.value)
        for heading in result_headings
    }
    matches = match_columns(cells.columns, {})
    if matches["pair"] == "id":
        headings = _find_identity_headings(tuple(cells.columns.difference([*_METADATA, *result_headings], sort=False)))
        tasks = cells[["id", *headings]].to_dict("records")
        converted["pair"] = pd.Series([_make_pair_name(task["id"], task, headings) for task in tasks], cells.index)
    if "teacher_kind" not in matches:
        converted["teacher_kind"] = pd.Series(TeacherKind.HUMAN.value, cells.index)
    if "lead_time" in cells and "response_ms" not in matches:
        seconds = parse_numbers(cells[["lead_time"]].mask(cells[["lead_time"]] == ""))["lead_time"]
        converted["response_ms"] = (1000 * seconds).astype("str")
    defaults = {"choice": result_headings[0], "teacher": "annotator"}
    return cells.assign(**converted), replace(options, columns={**defaults, **options.columns})


@lru_cache(maxsize=64)
def _find_identity_headings(headings: tuple[str, ...]) -> tuple[str, ...]:
    """Return the task fields that identify what is compared: its two items, else all unrecognized fields."""
    matches = match_columns(headings, {})
    for columns in (ITEM_COLUMNS, SEGMENT_COLUMNS):
        if all(name in matches for name in columns):
            return tuple(matches[name] for name in columns)
    return tuple(sorted(set(headings) - set(matches.values())))


def _make_pair_name(task_id: object, data: Mapping[Any, Any], headings: tuple[str, ...]) -> str:
    """Return `task_id` with a digest of the fields in `headings`, because task ids repeat between servers."""
    if not headings:
        return str(task_id)
    content = json.dumps([str(data[heading]) for heading in headings])
    return f"{task_id}:{hashlib.sha256(content.encode()).hexdigest()[:12]}"


def strip_item_digests(pair_names: pd.Series) -> pd.Series:
    """Return the bare task id for each name that `_make_pair_name` made, and other names as they are."""
    return pair_names.str.replace(r"^(\d+):[0-9a-f]{12}$", r"\1", regex=True)


def _extract_choice(annotation: dict[str, Any], task_number: int) -> str:
    if annotation.get("was_cancelled") or not annotation["result"]:
        return Choice.SKIP
    selected = [result["value"]["selected"] for result in annotation["result"] if result["type"] == "pairwise"]
    if len(selected) != 1:
        raise InputError(f"Task {task_number} has an annotation with {len(selected)} pairwise results; expected 1.")
    return selected[0]
