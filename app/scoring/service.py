"""Scoring episode sets, and reading and exporting their scores. Only `score_episode_set` loads PyTorch."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel

from app.jobs.lifecycle import get_status
from app.jobs.progress import show_progress
from app.results.pair_sets import FitResult
from app.results.scoring import ScoreResult
from app.reward_models.inputs import RewardInput, read_preferences, resolve_input_kind
from app.reward_models.summary import describe_accuracy
from app.scoring.frames import check_model_input, score_frames
from app.scoring.store import get_scores_path, load_scores, save_scores
from pbrl.arrays import Floats
from pbrl.errors import InputError
from pbrl.files import atomic_write
from pbrl.learners import DEFAULT_LEARNER
from storage.formats.episodes.lerobot_scores import write_lerobot_scores
from storage.formats.tables.writers import TABLE_SUFFIXES, check_destination, to_json_records, write_table
from storage.repositories.episodes import find_episode_set, list_episodes
from storage.repositories.pair_sets import find_pair_set, generate_unused_name
from storage.repositories.runs import ACTIVE_STATUSES, Run, add_run, list_runs
from storage.workspace import Workspace

KIND = "score"
_EPISODE_COLUMNS = ["episode", "episode_index", "group", "frames", "score"]


class ScoringPayload(BaseModel):
    episode_set: str
    input_kind: RewardInput
    learner: str = DEFAULT_LEARNER
    fit: FitResult | None = None
    """None until the model has been saved."""


def submit_scoring_job(workspace: Workspace, episode_set: str, pair_set: str, input_kind: RewardInput) -> Run:
    """Queue a job that fits a model to the labels of `pair_set` and scores `episode_set`.

    The run's `step` counts scored episodes, so it is 0 during the fit.
    """
    scored_set = workspace.db.read(find_episode_set, episode_set)
    labelled_set = workspace.db.read(find_pair_set, pair_set)
    preferences, segments = read_preferences(workspace, labelled_set)
    resolve_input_kind(workspace, labelled_set, segments[0], input_kind)
    check_model_input(scored_set, input_kind, preferences.segments.input_dim)
    payload = ScoringPayload(episode_set=episode_set, input_kind=input_kind)
    with workspace.get_lock("scoring-submission"):
        if (run := find_scoring_run(workspace, episode_set)) and get_status(workspace, run) in ACTIVE_STATUSES:
            raise InputError(f"The run {run.name} is already scoring {episode_set}. Wait for it, or stop it.")
        with workspace.db.write_transaction() as connection:
            name = generate_unused_name(connection, f"{episode_set}-scores")
            return add_run(connection, name, KIND, labelled_set, "", payload, served=True)


def find_scoring_run(workspace: Workspace, episode_set: str) -> Run | None:
    """Return the latest job that scores `episode_set`."""
    return next(
        (run for run in workspace.db.read(list_runs, kind=KIND) if run.config["episode_set"] == episode_set), None
    )


def describe_scoring_fit(run: Run) -> str | None:
    """Return a sentence on the held-out accuracy of a scoring job's model, or None until it is fitted."""
    payload = ScoringPayload.model_validate(run.config)
    return describe_accuracy(payload.fit, payload.learner) if payload.fit else None


def score_episode_set(
    workspace: Workspace,
    episode_set: str,
    model_path: Path,
    *,
    output_path: Path | None = None,
    repo_id: str | None = None,
    keep_fraction: float | None = None,
    keep_path: Path | None = None,
    embeds_every_frame: bool = False,
) -> ScoreResult:
    """Score every frame in this process, store the scores, and write the requested files."""
    scored_set = workspace.db.read(find_episode_set, episode_set)
    if (keep_fraction is None) != (keep_path is None):
        raise InputError("Only one of --keep and --keep-out is set; expected both or neither.")
    if keep_fraction is not None and keep_path:
        _check_keep_list(keep_fraction, keep_path)
    if output_path:
        check_destination(output_path, TABLE_SUFFIXES)
        if keep_path and keep_path.resolve() == output_path.resolve():
            raise InputError(f"--out and --keep-out are both {output_path}; expected different files.")

    from pbrl.reward.model_file import load_reward_model

    model = load_reward_model(model_path)
    check_model_input(scored_set, model.input_kind, model.input_dim)
    episodes, frame_scores = workspace.db.read(list_episodes, scored_set.id), []
    with show_progress("Scoring episodes", len(episodes)) as update_progress:
        for episode in episodes:
            frame_scores.append(score_frames(workspace, episode, model, embeds_every_frame))
            update_progress(len(frame_scores))
    save_scores(workspace, scored_set, episodes, frame_scores)
    if output_path:
        export_scores(workspace, episode_set, output_path, repo_id)
    kept_count = (
        export_keep_list(workspace, episode_set, keep_fraction, keep_path) if keep_fraction and keep_path else None
    )
    return ScoreResult.from_attributes(
        name=episode_set,
        input=model.input_kind,
        episodes=len(episodes),
        frames=sum(map(len, frame_scores)),
        out=output_path,
        kept=kept_count,
        keep_out=keep_path,
        scores=list(to_json_records(load_scores(workspace, scored_set, _EPISODE_COLUMNS))),
    )


def read_episode_scores(workspace: Workspace, episode_set: str) -> pd.DataFrame | None:
    """Return each episode's `key`, `episode` (name), `group`, `frames` and mean `score`, or None if never scored."""
    scored_set = workspace.db.read(find_episode_set, episode_set)
    if not get_scores_path(workspace, scored_set).exists():
        return None
    return load_scores(workspace, scored_set, ["key", "episode", "group", "frames", "score"])


def read_frame_scores(workspace: Workspace, episode_set: str, key: str) -> Floats:
    """Return the scores of the episode `key`, shape (frames,)."""
    table = load_scores(workspace, workspace.db.read(find_episode_set, episode_set), ["frame_scores"], key)
    if table.empty:
        raise InputError(f"{episode_set} has no episode with the key {key!r}.")
    return np.asarray(table["frame_scores"].iloc[0])


def export_scores(workspace: Workspace, episode_set: str, path: Path, repo_id: str | None = None) -> None:
    """Write one row per frame. For a LeRobot data set, `.parquet` is LeRobot's score file, which records `repo_id`."""
    check_destination(path, TABLE_SUFFIXES)
    scored_set = workspace.db.read(find_episode_set, episode_set)
    episodes = load_scores(workspace, scored_set, [*_EPISODE_COLUMNS, "first_index", "frame_scores"])
    frame_scores, frame_counts = episodes.pop("frame_scores"), episodes["frames"]
    episodes = episodes.astype({"episode": "category", "group": "category"})  # Names are not copied for each frame.
    table = episodes.loc[episodes.index.repeat(frame_counts)].assign(
        frame_index=np.concatenate([np.arange(count) for count in frame_counts]),
        score=np.concatenate(frame_scores.tolist()),
    )
    if scored_set.format.startswith("lerobot") and path.suffix.lower() == ".parquet":
        metadata = scored_set.details["source"] | ({"repo_id": repo_id} if repo_id else {})
        write_lerobot_scores(table.assign(index=table["first_index"] + table["frame_index"]), metadata, path)
    else:
        write_table(table[["episode", "episode_index", "group", "frame_index", "score"]].reset_index(drop=True), path)


def export_keep_list(workspace: Workspace, episode_set: str, keep_fraction: float, path: Path) -> int:
    """Write the episodes with the highest mean scores, at least one, and return their count.

    A table lists them best first. `.json` is the sorted list of indices that `LeRobotDataset(episodes=...)` takes.
    """
    _check_keep_list(keep_fraction, path)
    scored_set = workspace.db.read(find_episode_set, episode_set)
    episodes = load_scores(workspace, scored_set, ["episode", "episode_index", "group", "score"])
    kept = episodes.sort_values("score", ascending=False, kind="stable").head(
        max(1, round(keep_fraction * len(episodes)))
    )
    if path.suffix.lower() == ".json":
        with atomic_write(path) as temporary_path:
            temporary_path.write_text(json.dumps(sorted(kept["episode_index"].tolist())) + "\n")
    else:
        write_table(kept, path)
    return len(kept)


def _check_keep_list(keep_fraction: float, path: Path) -> None:
    if not 0 < keep_fraction <= 1:
        raise InputError(f"The fraction to keep is {keep_fraction}; expected a number above 0 and at most 1.")
    check_destination(path, (*TABLE_SUFFIXES, ".json"))
