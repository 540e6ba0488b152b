"""IPL archives and the pickle directories of Uni-RLHF and Preference Transformer."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest

from pbrl.errors import InputError
from storage.formats.arrays.pickles import read_numbers
from storage.formats.label_file import ReadOptions
from storage.formats.registry import read_label_file
from tests.support.synthetic_labels import make_ipl_arrays


def write_pickles(directory, **values_by_name):
    directory.mkdir(exist_ok=True)
    for name, value in values_by_name.items():
        (directory / name).write_bytes(pickle.dumps(value))
    return directory


def write_uni_rlhf(directory, labels, first, second, kind="human"):
    files = {f"{kind}_label": labels, "indices_1": first, "indices_2": second}
    return write_pickles(
        directory, **{f"{name}_env_door_num_3_len_2_ab12.pkl": np.array(files[name]) for name in files}
    )


@pytest.fixture
def d4rl_path(tmp_path):
    """A D4RL file of ten steps whose values equal their index. Step 3 is a timeout, and step 6 is terminal."""
    steps = np.arange(10.0)
    with h5py.File(tmp_path / "door.hdf5", "w") as file:
        file.update(observations=steps[:, None], actions=steps[:, None], rewards=steps[:, None])
        file.update(timeouts=steps == 3, terminals=steps == 6)
    return tmp_path / "door.hdf5"


def test_indices_refer_to_qlearning_dataset_rows(tmp_path, d4rl_path):
    directory = write_uni_rlhf(tmp_path / "human", [0, 1, -1], [0, 2, 5], [3, 0, 6])
    table = read_label_file(directory, ReadOptions(trajectories=d4rl_path)).table
    assert table["choice"].tolist() == ["first", "second", "tie"]
    assert table["return_first"].tolist() == [0 + 1, 2 + 4, 6 + 7]
    assert table["return_second"].tolist() == [4 + 5, 0 + 1, 7 + 8]
    assert table["feature_crosses_episodes"].tolist() == [0, 1, 1]
    assert table.loc[1, ["distance", "magnitude"]].tolist() == [8, 4]


def test_out_of_range_segment_error_names_row(tmp_path, d4rl_path):
    with pytest.raises(InputError, match=r"Row 2: pair is '0_7'.*8 rows"):
        read_label_file(write_uni_rlhf(tmp_path / "human", [0, 0], [0, 0], [6, 7]), ReadOptions(trajectories=d4rl_path))


def test_vector_labels_are_decoded_by_index_pair(tmp_path):
    directory = write_uni_rlhf(tmp_path / "fake", [[0, 1], [0.5, 0.5], [1, 0]], [5, 2, 0], [6, 0, 3], kind="fake")
    table = read_label_file(directory).table
    assert table.set_index("pair")["choice"].to_dict() == {"5_6": "second", "2_0": "tie", "0_3": "first"}
    assert set(table["teacher_kind"]) == {"simulated"}


def test_preference_transformer_allows_extra_indices(tmp_path):
    np.savez(
        tmp_path / "steps.npz",
        observations=np.ones((9, 1)),
        actions=np.ones((9, 1)),
        episode=np.arange(9) // 3,
    )
    indices = {"indices_num3_q3": np.array([0, 1, 2]), "indices_2_num3_q3": np.array([3, 6, 5])}
    directory = write_pickles(tmp_path / "can", label_human=[1, -1], **indices)
    file = read_label_file(directory, ReadOptions(trajectories=tmp_path / "steps.npz"))
    assert file.table.set_index("pair")["choice"].to_dict() == {"0_3": "second", "1_6": "tie"}
    assert file.table["feature_crosses_episodes"].tolist() == [0, 1]
    assert {len(segment) for segment in file.segments.values()} == {3}


@pytest.mark.parametrize(
    ("labels", "first", "message"),
    [
        ([0, 2], [0, 1], "Row 2: choice is '2.0'"),
        ([0, 1], [0], "1 indices; expected 2"),
        ([0, 1], [0, -4], "Row 2"),
    ],
)
def test_invalid_directory_is_rejected(tmp_path, labels, first, message):
    with pytest.raises(InputError, match=message):
        read_label_file(write_uni_rlhf(tmp_path / "human", labels, first, [3, 4]))


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize(
    "value", [np.arange(6, dtype=">i4").reshape(2, 3).T, [np.int64(1), 0.5], [np.array([1.0, 0.0]), (0, 1)]]
)
def test_unpickled_numbers_match_numpy(tmp_path, value, protocol):
    (tmp_path / "numbers").write_bytes(pickle.dumps(value, protocol))
    np.testing.assert_array_equal(read_numbers(tmp_path / "numbers"), np.array(value))


class TouchOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickles_cannot_run_code(tmp_path):
    payload = TouchOnUnpickle(tmp_path / "executed")
    np.savez(tmp_path / "labels.npz", **make_ipl_arrays(1) | {"label": np.array([payload])})
    array_directory = write_uni_rlhf(tmp_path / "array", [payload], [0], [1])
    list_directory = write_pickles(tmp_path / "list", label_human=[payload], indices_num1=[0], indices_2_num1=[1])
    for path in (tmp_path / "labels.npz", array_directory, list_directory):
        with pytest.raises(InputError, match=r"lists of numbers|plain arrays"):
            read_label_file(path)
    assert not payload.path.exists()


def test_ipl_pairs_are_named_by_content(tmp_path):
    arrays = make_ipl_arrays(3) | {"label": np.array([0, 1, 0.5])}
    np.savez(tmp_path / "human.npz", **arrays)
    np.savez(tmp_path / "script.npz", **{name: arrays[name][::-1] for name in arrays if "reward" not in name})
    human, scripted = (read_label_file(tmp_path / name).table for name in ("human.npz", "script.npz"))
    assert human["choice"].tolist() == ["first", "second", "tie"]
    assert human["pair"].tolist() == scripted["pair"].tolist()[::-1]
    assert human["return_first"].tolist() == pytest.approx(arrays["reward_1"].sum(axis=1))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"label": np.array([0, 0.3, 1])}, "Row 2: choice"),
        ({"obs_2": np.full((3, 5, 3), np.nan)}, "Row 1 of 'obs_2' has NaN"),
        ({"action_1": np.zeros((3, 4, 2))}, r"'action_1' .*expected numbers of shape \(3, 5, any\)"),
        ({"obs_2": np.zeros((3, 5, 4))}, "differ in shape"),
    ],
)
def test_invalid_npz_is_rejected(tmp_path, overrides, message):
    np.savez(tmp_path / "labels.npz", **make_ipl_arrays(3) | overrides)
    with pytest.raises(InputError, match=message):
        read_label_file(tmp_path / "labels.npz")
