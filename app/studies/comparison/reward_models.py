"""The accuracy of reward models trained on an equal number of labels from each teacher."""

from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from app.jobs.progress import show_progress
from app.results.studies import RewardModelsResult
from app.studies.config import StudyConfig
from pbrl.config import make_config
from pbrl.data.labels import Choice
from pbrl.data.splits import get_episode_ids, select_held_out_segments
from storage.repositories.labels.log import LabelSelector
from storage.repositories.labels.segments import SEGMENT_COLUMNS, add_segment_keys
from storage.repositories.pair_sets import find_pair_set
from storage.repositories.segments import load_segments
from storage.repositories.studies.studies import Study
from storage.workspace import Workspace

SPLIT_COUNT = 3
MIN_TRAINING_LABELS = 10


def compare_reward_models(
    workspace: Workspace, study: Study, config: StudyConfig, table: pd.DataFrame
) -> RewardModelsResult | None:
    """Train one reward model per group and split. Within a split, all groups share one test set.

    Groups with fewer than `MIN_TRAINING_LABELS` are omitted. Return None if that leaves no group, or if there are no
    true returns to score against.
    """
    from app.reward_models.service import read_labelled_segments, read_test_pairs
    from pbrl.reward.evaluation import fit_and_score

    with workspace.db.read_transaction() as connection:
        source = find_pair_set(connection, config.pair_set or study.pair_set.name)
        if not (source.reward_is_reference and study.pair_set.reward_is_reference):
            return None
        labels = add_segment_keys(connection, table[table["choice"] != Choice.SKIP])
        segment_ids = labels[SEGMENT_COLUMNS].to_numpy(int).ravel().tolist()
        segments = load_segments(connection, segment_ids)
    episode_ids = np.array(get_episode_ids([segments[id_] for id_ in segment_ids]), str).reshape(-1, 2)
    pairs, splits = read_test_pairs(workspace, source), []
    for seed in range(SPLIT_COUNT):
        rng = np.random.default_rng([config.seed, seed])
        is_held_out = select_held_out_segments(pairs.segments, pairs.segment_indices, rng)
        is_test = is_held_out[pairs.segment_indices].all(axis=1)
        test_pairs = replace(pairs, segment_indices=pairs.segment_indices[is_test], targets=pairs.targets[is_test])
        is_training = ~np.isin(episode_ids, np.array(get_episode_ids(pairs.segments))[is_held_out]).any(axis=1)
        if np.any(test_pairs.targets != 0.5):
            splits.append((test_pairs, _sample_one_label_per_pair(labels[is_training], rng)))
    group_sizes = pd.DataFrame([training["group"].value_counts() for _, training in splits]).fillna(0).min()
    if (group_sizes := group_sizes[group_sizes >= MIN_TRAINING_LABELS]).empty:
        return None

    label_count, accuracies = int(group_sizes.min()), defaultdict(list)
    fits = list(product(group_sizes.index, enumerate(splits)))
    with show_progress("Training reward models", len(fits)) as update_progress:
        for fit_count, (group, (seed, (test_pairs, training))) in enumerate(fits, start=1):
            label_ids = training.loc[training["group"] == group, "label_id"].head(label_count).tolist()
            dataset = read_labelled_segments(workspace, LabelSelector(study.pair_set.id, label_ids=label_ids))
            # A noise-robust learner would hide the differences in label quality that are being measured.
            run_config = make_config(source.find_task(), "quick", {"seed": seed, "learner": "pebble"})
            accuracies[group].append(fit_and_score(dataset, run_config, test_pairs).test_accuracy)
            update_progress(fit_count)
    return RewardModelsResult(labels=label_count, accuracies=accuracies)


def _sample_one_label_per_pair(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return one random label per group and pair, shuffled by pair.

    Pairs that more groups have labelled come first, so that the groups' training sets overlap as much as possible.
    """
    table = table.sample(frac=1, random_state=rng).drop_duplicates(["group", "pair"])
    group_counts = table.groupby("pair")["group"].transform("size")
    sort_keys = {"negative_group_count": -group_counts, "pair_order": pd.factorize(table["pair"])[0]}
    return table.assign(**sort_keys).sort_values(list(sort_keys))
