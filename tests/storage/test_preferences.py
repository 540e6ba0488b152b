import numpy as np

from pbrl.data.labels import TeacherKind
from pbrl.episodes import Segment
from pbrl.pairs import build_pair_batch
from storage.repositories.labels.log import LabelSelector, add_labels
from storage.repositories.labels.preferences import PreferenceReader
from storage.repositories.pair_sets import create_pair_set
from storage.repositories.pairs import add_pairs
from storage.repositories.teachers import get_or_create_teacher_id


def test_teacher_of_unknown_kind_counts_as_human(workspace):
    first, second = ([Segment(np.full((2, 1), value), np.zeros((2, 1)))] for value in (0.0, 1.0))
    kinds = [TeacherKind.HUMAN, TeacherKind.UNKNOWN, TeacherKind.VLM, TeacherKind.SIMULATED]
    with workspace.db.write_transaction() as connection:
        pair_set = create_pair_set(connection, "imported", None, None)
        pair_ids = np.array(add_pairs(connection, pair_set, build_pair_batch(first, second, "action")))
        for kind in kinds:
            teacher_id = get_or_create_teacher_id(connection, kind.value, kind)
            add_labels(connection, teacher_id, pair_ids, np.array(["first"]))
        reader = PreferenceReader(LabelSelector(pair_set.id))
        reader.refresh(connection)
        assert reader.read_dataset(connection).is_human.tolist() == [True, True, False, False]
