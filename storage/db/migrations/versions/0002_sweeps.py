"""Sweeps, and an index that gives a set's pairs in order."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_index("pairs_in_order", "pairs", ["pair_set_id", "id"])
    op.create_table(
        "sweeps",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False, unique=True),
        sa.Column("grid", sa.JSON(none_as_null=True)),
        sa.Column("outlook", sa.Text(), nullable=False),
        sa.Column("started_at", sa.Text(), nullable=False),
    )
    op.create_table(
        "sweep_cells",
        sa.Column("sweep_id", sa.Integer(), sa.ForeignKey("sweeps.id"), primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True),
        sa.Column("task", sa.Text(), nullable=False),
        sa.Column("teacher", sa.Text(), nullable=False),
        sa.Column("learner", sa.Text(), nullable=False),
        sa.Column("seed", sa.Integer(), nullable=False),
        sa.Column("matched_to", sa.Text()),
        sa.Column("run_id", sa.Integer(), sa.ForeignKey("runs.id")),
        sa.Column("under_way", sa.Boolean(), nullable=False),
        sa.Column("error", sa.Text()),
    )
