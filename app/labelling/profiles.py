"""Fitting the profile of a `like:` teacher to the stored labels of the teacher that it imitates."""

import numpy as np

from pbrl.errors import InputError, make_unknown_name_error
from pbrl.noise.curves import TeacherProfile
from storage.repositories.labels.log import list_scorable_labels
from storage.repositories.pairs import load_pairs
from storage.repositories.teachers import list_teacher_names
from storage.workspace import Workspace
from teachers.registry import HUMAN
from teachers.simulated.imitation import fit_teacher_profile

MIN_LABELS, MAX_LABELS = 30, 10_000


def fit_profile(workspace: Workspace, task: str | None, teacher: str) -> TeacherProfile:
    """Fit to the latest labels of `teacher` on `task`, or if there are none, on imported pairs."""
    workspace.check_exists()
    with workspace.db.read_transaction() as connection:
        if teacher not in (known_names := [HUMAN, *list_teacher_names(connection)]):
            raise make_unknown_name_error("teacher", teacher, known_names)
        task_labels = list_scorable_labels(connection, teacher, task, MAX_LABELS)
        labels = task_labels or list_scorable_labels(connection, teacher, None, MAX_LABELS)
    if len(labels) < MIN_LABELS:
        raise InputError(
            f"like:{teacher} needs at least {MIN_LABELS} labels by {teacher} on {task or 'imported'} pairs "
            f"whose true returns are known, and there are {len(labels)}. About 300 give a good fit. "
            "Pairs with a custom goal that the environment's reward does not measure have no true returns."
        )
    pair_ids, choices, has_segments = zip(*labels, strict=True)
    pairs = load_pairs(workspace.db, ids=set(pair_ids))
    # The observation and action dimensions of imported pairs may differ from the task's.
    uses_segments = all(has_segments) and bool(task_labels) and task is not None
    return fit_teacher_profile(pairs, np.searchsorted(pairs.ids, np.array(pair_ids)), np.array(choices), uses_segments)
