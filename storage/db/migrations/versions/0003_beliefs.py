"""What noise-aware runs have learned of teachers and labels."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "teacher_beliefs",
        sa.Column("run_id", sa.Integer(), sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("teacher_id", sa.Integer(), sa.ForeignKey("teachers.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("labels", sa.Integer(), nullable=False),
        sa.Column("error_rate", sa.Float(), nullable=False),
        sa.Column("curve", sa.JSON(none_as_null=True)),
    )
    op.create_table(
        "doubts",
        sa.Column("label_id", sa.Integer(), sa.ForeignKey("labels.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("run_id", sa.Integer(), sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("chance_wrong", sa.Float(), nullable=False),
        sa.Column("weight", sa.Float(), nullable=False),
    )
    op.create_index("doubts_by_run", "doubts", ["run_id", "chance_wrong"])
