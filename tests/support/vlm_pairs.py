"""A small cart-pole pair set for VLM tests, in which the last frame shows which segment is better."""

import numpy as np
from sqlalchemy import select

from pbrl.episodes import Segment
from pbrl.pairs import build_pair_batch
from pbrl.tasks import find_task
from storage.db import schema
from storage.repositories.pair_sets import create_pair_set
from storage.repositories.pairs import add_pairs

FINAL_ANGLES = [(0.02, 0.3), (-0.45, 0.1), (0.2, -0.4), (0.5, -0.05)]
TRUE_CHOICES = ["first", "second", "first", "second"]
SEGMENT_LENGTH = 50


def make_leaning_segment(final_angle):
    """Return a segment whose pole tilts linearly from upright to `final_angle` radians."""
    states = np.zeros((SEGMENT_LENGTH, 4), "<f4")
    states[:, 2] = np.linspace(0, final_angle, SEGMENT_LENGTH)
    actions, rewards = np.zeros((SEGMENT_LENGTH, 1), "<f4"), -np.abs(np.degrees(states[:, 2]))
    return Segment(states, actions, rewards, snapshots=[state.tobytes() for state in states])


def add_leaning_pairs(workspace, name="lean", angles=FINAL_ANGLES):
    first, second = (list(map(make_leaning_segment, side)) for side in zip(*angles, strict=True))
    with workspace.db.write_transaction() as connection:
        pair_set = create_pair_set(connection, name, "cartpole", find_task("cartpole").goal)
        add_pairs(connection, pair_set, build_pair_batch(first, second, "action"))
    return pair_set


def read_rows(workspace, table):
    with workspace.db.read_transaction() as connection:
        return connection.execute(select(table).order_by(table.c.get("pair_id", table.c.id))).all()


def read_choices(workspace):
    return [label.choice for label in read_rows(workspace, schema.labels)]
