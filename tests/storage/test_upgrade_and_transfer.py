"""Schema migrations, and copying a run between workspaces."""

from contextlib import closing

import numpy as np
import pytest
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from pydantic import BaseModel
from sqlalchemy import create_engine, inspect, select

from pbrl.data.labels import TeacherKind
from pbrl.episodes import Segment
from pbrl.errors import InputError
from pbrl.pairs import build_pair_batch
from storage.db import schema
from storage.db.engine import MIGRATIONS_DIRECTORY, Database
from storage.repositories.labels.table import read_label_table
from storage.repositories.pair_sets import create_pair_set
from storage.repositories.pairs import add_pairs, load_pairs
from storage.repositories.queue import questions
from storage.repositories.runs import add_metrics, add_run, find_run, read_metrics
from storage.repositories.teachers import assign_teacher
from storage.repositories.transfer import merge_run, pack_run


class SeedPayload(BaseModel):
    seed: int


def add_vlm_run(connection, name, teacher, seed):
    """Add a run with three labelled pairs and one failure."""
    rng = np.random.default_rng(seed)
    segments = [
        [Segment(*(rng.random(shape, "f") for shape in ((3, 2), (3, 1), 3))) for _ in range(4)] for _ in range(2)
    ]
    pair_set = create_pair_set(connection, name, "cartpole", "Stay up")
    run = add_run(connection, name, "train", pair_set, teacher, SeedPayload(seed=seed), False)
    teacher_id = assign_teacher(connection, pair_set, teacher, TeacherKind.VLM, {"spec": teacher})
    pair_ids = add_pairs(connection, pair_set, build_pair_batch(*segments, "action"))
    questions.enqueue_questions(connection, pair_set.id, pair_ids, teacher_id, questions.Priority.LIVE_RUN)
    *answered, failed = questions.list_next_questions(connection, teacher_id, 4)
    for question, choice in zip(answered, ("first", "second", "skip"), strict=True):
        questions.answer_question(connection, question.id, teacher_id, choice, details={"reply": choice})
    questions.fail_question(connection, failed.id, teacher_id, "No reply")
    add_metrics(connection, run.id, 10, 1.0, {"eval_return": seed})
    return run


def read_tables(connection, columns):
    return {name: connection.exec_driver_sql(f"SELECT {names} FROM {name}").all() for name, names in columns.items()}


def test_migrations_build_declared_schema(workspace):
    with workspace.db.read_transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_every_table_has_a_description():
    assert all(table.info["doc"].endswith(".") for table in schema.metadata.tables.values())


def test_upgrade_from_first_schema_keeps_all_rows(workspace, tmp_path):
    workspace.db.write(add_vlm_run, "old", "vlm:a", 0)
    engine = create_engine(f"sqlite:///{tmp_path / 'old.sqlite'}")
    with engine.begin() as connection:
        alembic_config = config.Config(attributes={"connection": connection})
        alembic_config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY))
        command.upgrade(alembic_config, "0001")
        inspector = inspect(connection)
        columns = {
            name: ", ".join(f'"{column["name"]}"' for column in inspector.get_columns(name))
            for name in inspector.get_table_names()
        }
        del columns["alembic_version"]
        expected = workspace.db.read(read_tables, columns)
        for name, rows in expected.items():
            for row in rows:
                connection.exec_driver_sql(f"INSERT INTO {name} VALUES ({', '.join('?' * len(row))})", tuple(row))
    engine.dispose()
    assert len(expected["labels"]) == 3
    with closing(Database(tmp_path / "old.sqlite")) as upgraded, upgraded.read_transaction() as connection:
        assert read_tables(connection, columns) == expected
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_merge_run_remaps_conflicting_ids(workspace, tmp_path):
    def read_run_data(database):
        with database.read_transaction() as connection:
            run = find_run(connection, "moved")
            labels = read_label_table(connection, run.pair_set.id).drop(columns="label_id")
            select_keys = select(schema.pairs.c.key)
            failed = select_keys.join(schema.failures).where(schema.pairs.c.key.startswith("moved"))
            downweighted = select_keys.select_from(schema.doubts.join(schema.labels).join(schema.pairs))
            keys = [connection.scalars(statement).one() for statement in (failed, downweighted)]
            metrics = read_metrics(connection, run.id)
        first, _ = load_pairs(database, pair_set_id=run.pair_set.id).segments()
        return labels.to_csv(), run.config, metrics, keys, [segment.observations.tolist() for segment in first]

    workspace.db.write(add_vlm_run, "local", "vlm:a", 0)
    with closing(Database(tmp_path / "source.sqlite")) as source:
        with source.write_transaction() as connection:
            run = add_vlm_run(connection, "moved", "vlm:b", 1)
            connection.execute(schema.doubts.insert().values(label_id=2, run_id=run.id, chance_wrong=0.9, weight=0.1))
            packed = pack_run(connection, run, with_segments=True)
        workspace.db.write(merge_run, packed)
        assert read_run_data(workspace.db) == read_run_data(source)
    with pytest.raises(InputError, match="already"):
        workspace.db.write(merge_run, packed)
