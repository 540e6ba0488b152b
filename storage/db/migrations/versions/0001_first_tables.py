"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "pair_sets",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("task", sa.Text()),
        sa.Column("goal", sa.Text()),
        sa.Column("created_at", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "segments",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("episode", sa.Text()),
        sa.Column("start", sa.Integer(), nullable=False),
        sa.Column("steps", sa.Integer(), nullable=False),
        sa.Column("observations", sa.LargeBinary(), nullable=False),
        sa.Column("actions", sa.LargeBinary(), nullable=False),
        sa.Column("rewards", sa.LargeBinary()),
        sa.Column("scene", sa.LargeBinary(), nullable=False),
        sa.Column("snapshots", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("digest"),
    )
    op.create_table(
        "teachers",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "assignments",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("pair_set_id", sa.Integer(), nullable=False),
        sa.Column("teacher_id", sa.Integer(), nullable=False),
        sa.Column("settings", sa.JSON(none_as_null=True)),
        sa.ForeignKeyConstraint(
            ["pair_set_id"],
            ["pair_sets.id"],
        ),
        sa.ForeignKeyConstraint(
            ["teacher_id"],
            ["teachers.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("pair_set_id", "teacher_id"),
    )
    op.create_table(
        "pairs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("pair_set_id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("first_id", sa.Integer()),
        sa.Column("second_id", sa.Integer()),
        sa.Column("return_first", sa.Float()),
        sa.Column("return_second", sa.Float()),
        sa.Column("distance", sa.Float()),
        sa.Column("magnitude", sa.Float()),
        sa.Column("margin", sa.Float()),
        sa.Column("margin_model", sa.Text()),
        sa.Column("first_probability", sa.Float()),
        sa.Column("features", sa.JSON(none_as_null=True)),
        sa.Column("asked_step", sa.Integer()),
        sa.ForeignKeyConstraint(
            ["first_id"],
            ["segments.id"],
        ),
        sa.ForeignKeyConstraint(
            ["pair_set_id"],
            ["pair_sets.id"],
        ),
        sa.ForeignKeyConstraint(
            ["second_id"],
            ["segments.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("pair_set_id", "key"),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("pair_set_id", sa.Integer(), nullable=False),
        sa.Column("teacher", sa.Text(), nullable=False),
        sa.Column("config", sa.JSON(none_as_null=True)),
        sa.Column("versions", sa.JSON(none_as_null=True)),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("served", sa.Boolean(), nullable=False),
        sa.Column("stop_requested", sa.Boolean(), nullable=False),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("seconds", sa.Float(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("created_at", sa.Text()),
        sa.ForeignKeyConstraint(
            ["pair_set_id"],
            ["pair_sets.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "failures",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("pair_id", sa.Integer(), nullable=False),
        sa.Column("teacher_id", sa.Integer(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("details", sa.JSON(none_as_null=True)),
        sa.Column("created_at", sa.Text()),
        sa.ForeignKeyConstraint(
            ["pair_id"],
            ["pairs.id"],
        ),
        sa.ForeignKeyConstraint(
            ["teacher_id"],
            ["teachers.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "labels",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("pair_id", sa.Integer(), nullable=False),
        sa.Column("teacher_id", sa.Integer(), nullable=False),
        sa.Column("choice", sa.Text(), nullable=False),
        sa.Column("undoes_id", sa.Integer()),
        sa.Column("question_id", sa.Integer()),
        sa.Column("first_shown_on", sa.Text()),
        sa.Column("role", sa.Text()),
        sa.Column("response_ms", sa.Float()),
        sa.Column("details", sa.JSON(none_as_null=True)),
        sa.Column("created_at", sa.Text()),
        sa.CheckConstraint("choice IN ('first', 'second', 'tie', 'skip', 'undo')", name="known_choice"),
        sa.ForeignKeyConstraint(
            ["pair_id"],
            ["pairs.id"],
        ),
        sa.ForeignKeyConstraint(
            ["teacher_id"],
            ["teachers.id"],
        ),
        sa.ForeignKeyConstraint(
            ["undoes_id"],
            ["labels.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("labels_answer_once", "labels", ["question_id"], unique=True)
    op.create_index("labels_by_pair", "labels", ["pair_id", "teacher_id"], unique=False)
    op.create_index("labels_by_participant", "labels", ["teacher_id", "role"], sqlite_where=sa.text("role IS NOT NULL"))
    op.create_index("labels_undone_once", "labels", ["undoes_id"], unique=True)
    op.create_table(
        "metrics",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("seconds", sa.Float(), nullable=False),
        sa.Column("values", sa.JSON(none_as_null=True)),
        sa.ForeignKeyConstraint(
            ["run_id"],
            ["runs.id"],
        ),
        sa.PrimaryKeyConstraint("run_id", "step"),
    )
    op.create_table(
        "previews",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("steps", sa.Integer(), nullable=False),
        sa.Column("scene", sa.LargeBinary(), nullable=False),
        sa.Column("snapshots", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run_id"],
            ["runs.id"],
        ),
        sa.PrimaryKeyConstraint("run_id"),
    )
    op.create_table(
        "questions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("pair_set_id", sa.Integer(), nullable=False),
        sa.Column("pair_id", sa.Integer(), nullable=False),
        sa.Column("teacher_id", sa.Integer(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("first_shown_on", sa.Text(), nullable=False),
        sa.Column("role", sa.Text()),
        sa.ForeignKeyConstraint(
            ["pair_id"],
            ["pairs.id"],
        ),
        sa.ForeignKeyConstraint(
            ["pair_set_id"],
            ["pair_sets.id"],
        ),
        sa.ForeignKeyConstraint(
            ["teacher_id"],
            ["teachers.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("questions_by_set", "questions", ["pair_set_id", "teacher_id"], unique=False)
    op.create_index("questions_in_order", "questions", ["teacher_id", "priority", "id"], unique=False)
    op.create_index("failures_by_teacher", "failures", ["teacher_id"])
    op.create_table(
        "studies",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False, unique=True),
        sa.Column("pair_set_id", sa.Integer(), sa.ForeignKey("pair_sets.id"), nullable=False),
        sa.Column("config", sa.JSON(none_as_null=True)),
        sa.Column("checks", sa.JSON(none_as_null=True)),
        sa.Column("token", sa.Text(), nullable=False, unique=True),
        sa.Column("erased", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.Text()),
    )
    op.create_table(
        "participants",
        sa.Column("teacher_id", sa.Integer(), sa.ForeignKey("teachers.id"), primary_key=True),
        sa.Column("study_id", sa.Integer(), sa.ForeignKey("studies.id"), nullable=False),
        sa.Column("consent_version", sa.Text()),
        sa.Column("consented_at", sa.Text()),
        sa.Column("lease_ends", sa.Float(), nullable=False),
        sa.Column("excluded", sa.Boolean(), nullable=False),
    )
    op.create_index("participants_by_study", "participants", ["study_id"])
    op.create_table(
        "identities",
        sa.Column("teacher_id", sa.Integer(), sa.ForeignKey("participants.teacher_id"), primary_key=True),
        sa.Column("token", sa.Text(), unique=True),
        sa.Column("outside_id", sa.Text()),
        sa.Column("details", sa.JSON(none_as_null=True)),
    )
    op.execute(
        "CREATE TRIGGER labels_never_change BEFORE UPDATE ON labels "
        "BEGIN SELECT RAISE(ABORT, 'labels are an append-only log'); END"
    )
