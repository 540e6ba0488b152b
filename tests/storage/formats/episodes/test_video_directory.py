import pytest

from pbrl.errors import InputError
from storage.formats.episodes import open_episode_dataset
from tests.support import episode_datasets as samples


@pytest.fixture
def root(tmp_path):
    return samples.write_video_directory(tmp_path / "set", (2, 2), groups=("a", "b"))


def read_annotations(root):
    return [(episode.name, episode.group, episode.instruction) for episode in open_episode_dataset(root).episodes]


def test_subdirectories_give_groups_and_other_files_are_ignored(root):
    (root / "a/._episode_0.mp4").write_bytes(b"resource fork")
    (root / "joints.csv").write_text("time,angle\n0,1\n")
    assert read_annotations(root) == [("a/episode_0.mp4", "a", None), ("b/episode_1.mp4", "b", None)]


@pytest.mark.parametrize(
    "text",
    [
        'file,group,instruction\na/episode_0.mp4,007,"Lift, then stop"\nb/episode_1.mp4,,NA\n',
        "\ufeffRuns\r\nFile Name;Policy;Task;\r\n.\\a\\episode_0.mp4;007;Lift, then stop;\r\nEPISODE_1 ;;NA;\r\n;;;",
    ],
)
def test_table_gives_groups_and_instructions(root, text):
    (root / "runs.csv").write_bytes(text.encode())
    assert read_annotations(root) == [("a/episode_0.mp4", "007", "Lift, then stop"), ("b/episode_1.mp4", "b", "NA")]


def test_missing_and_broken_videos_are_skipped(root):
    (root / "runs.csv").write_text("file,group\nc.mp4,x\n")
    (root / "a/episode_0.mp4").write_bytes(b"")
    broken, episode, missing = open_episode_dataset(root).episodes
    assert (broken.episode, episode.index, missing.episode) == ("a/episode_0.mp4", 1, "c.mp4")
    assert "empty" in broken.reason and "missing" in missing.reason


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,group\n../other.mp4,x\n", "row 2.*leaves"),
        ("file,group\n,x\n", "row 2.*empty"),
        ("file,group\nepisode_1,x\nepisode_1.mp4,y\n", "row 3.*earlier row"),
        ("file,group\nepisode_0.mp4,x\n", "matches a/episode_0.mp4, b/episode_0.mp4"),
        ("file,group,group\nepisode_1,x,y\n", "Duplicate column"),
        ("recording,group\nepisode_1.mp4,x\n", "no header"),
    ],
)
def test_ambiguous_table_is_refused(root, text, message):
    (root / "b/episode_0.mp4").write_bytes(b"")
    (root / "runs.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        open_episode_dataset(root)


@pytest.mark.parametrize(("name", "target"), [("link.mp4", "episode_0.mp4"), ("link", "")])
def test_link_out_of_the_directory_is_refused(root, tmp_path, name, target):
    (root / name).symlink_to(samples.write_video_directory(tmp_path / "other", (1,)) / target)
    with pytest.raises(InputError, match="leaves"):
        open_episode_dataset(root)
