"""Adds imported episodes, and a goal for each pair."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("pairs", sa.Column("goal", sa.Text()))
    op.create_table(
        "episode_sets",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False, unique=True),
        sa.Column("uid", sa.Text()),
        sa.Column("format", sa.Text(), nullable=False),
        sa.Column("goal", sa.Text()),
        sa.Column("cameras", sa.JSON(none_as_null=True)),
        sa.Column("input_dim", sa.Integer(), nullable=False),
        sa.Column("details", sa.JSON(none_as_null=True)),
        sa.Column("reference", sa.Text(), nullable=False),
        sa.Column("is_complete", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Text()),
    )
    op.create_table(
        "episodes",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("episode_set_id", sa.Integer(), sa.ForeignKey("episode_sets.id"), nullable=False),
        sa.Column("key", sa.Text(), nullable=False, unique=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("group_name", sa.Text()),
        sa.Column("instruction", sa.Text()),
        sa.Column("steps", sa.Integer(), nullable=False),
        sa.Column("frame_rate", sa.Float(), nullable=False),
        sa.Column("videos", sa.JSON(none_as_null=True)),
        sa.Column("source_index", sa.Integer(), nullable=False),
        sa.Column("source_frame_index", sa.Integer()),
        sa.Column("observations", sa.LargeBinary(), nullable=False),
        sa.Column("actions", sa.LargeBinary(), nullable=False),
        sa.Column("rewards", sa.LargeBinary()),
    )
    op.create_index("episodes_by_set", "episodes", ["episode_set_id"])
