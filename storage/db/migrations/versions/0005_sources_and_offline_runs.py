"""Stores each pair set's episode source, video source and reference, and whether a run is offline."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for name, default in (("episode_source", "label_file"), ("video_source", "none"), ("reference", "true_return")):
        op.add_column("pair_sets", sa.Column(name, sa.Text(), nullable=False, server_default=default))
    op.execute("""
        UPDATE pair_sets SET video_source = 'simulator_state',
            episode_source = iif(task GLOB 'mdp:*', 'tabular_mdp', 'environment')
        WHERE task NOT NULL""")
    op.execute("UPDATE pair_sets SET reference = 'none' WHERE NOT reward_is_reference")
    op.drop_column("pair_sets", "reward_is_reference")

    op.add_column("runs", sa.Column("is_offline", sa.Boolean(), nullable=False, server_default="0"))
    op.execute("""
        UPDATE runs SET is_offline = 1
        WHERE kind = 'train' AND name != (SELECT name FROM pair_sets WHERE id = pair_set_id)""")
