"""Out-of-fold predictions of which segment is better, for labels whose segments are available."""

from collections.abc import Iterable
from itertools import chain, islice

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from pbrl.arrays import Floats, Integers
from pbrl.data.label_table import IN_SAMPLE, OUT_OF_FOLD, PAIR_FEATURES, encode_votes, list_feature_columns
from pbrl.episodes import Segment
from pbrl.noise.covariates import Covariates
from pbrl.noise.estimates import MIN_LABELS
from pbrl.noise.multistart import TeacherData, fit_multistart
from pbrl.noise.random_features import NORMALIZATION_SEGMENT_COUNT, RandomFeatureEncoder

_MAX_FITTED_PAIRS = 10_000


def add_out_of_fold_predictions(table: pd.DataFrame, segments: Iterable[tuple[str, Segment]]) -> pd.DataFrame:
    """Return `table` with `predicted_first` and `predicted_second`, and `margin` where it is missing or in-sample.

    `segments` yields (key, segment) for the keys in `segment_first` and `segment_second`, in any order. It is
    iterated once, and the segments are not kept. With fewer than `MIN_LABELS` usable pairs, `table` is unchanged.
    """
    keys, embeddings = _encode_segments(segments)
    if not keys:
        return table
    first, second = (pd.Index(keys).get_indexer(table[name]) for name in ("segment_first", "segment_second"))
    has_segments = (first >= 0) & (second >= 0)
    stored = table.reindex(columns=["margin", "margin_model"]).astype({"margin": float, "margin_model": "str"})
    usable_margins = stored["margin"].mask(stored["margin_model"].isin([IN_SAMPLE]))
    features = table[list_feature_columns(table)].assign(margin=usable_margins).astype(float)
    gaps = np.full(len(table), np.nan)
    gaps[has_segments] = _predict_return_gaps(
        embeddings, first[has_segments], second[has_segments], encode_votes(table)[has_segments], features[has_segments]
    )
    if np.isnan(gaps).all():
        return table
    needs_margin = usable_margins.isna() & has_segments
    return table.assign(
        predicted_first=gaps / 2,  # Preferences determine only the difference of the two returns.
        predicted_second=-gaps / 2,
        margin=stored["margin"].mask(needs_margin, np.abs(gaps)),
        margin_model=stored["margin_model"].mask(needs_margin, OUT_OF_FOLD),
    )


def _predict_return_gaps(
    embeddings: Floats, first: Integers, second: Integers, votes: Floats, features: pd.DataFrame
) -> Floats:
    """Return each label's predicted return gap, with all labels of its pair held out.

    `first` and `second` index `embeddings`. The noise-aware learner's Bayesian reward model and noise model are fitted
    to each pair's majority vote. That needs no deep-learning library, and makes each pair its own fold.
    """
    unordered_keys = np.minimum(first, second) * len(embeddings) + np.maximum(first, second)
    _, pair_rows, pair_indices = np.unique(unordered_keys, return_index=True, return_inverse=True)
    # -1 where a label lists the segments in the opposite order to its pair's first row.
    orientations = np.where(first == first[pair_rows][pair_indices], 1, -1)
    majority_votes = np.sign(np.bincount(pair_indices, np.nan_to_num(votes) * orientations))
    fitted_pairs = np.random.default_rng(0).permutation(np.flatnonzero(majority_votes))[:_MAX_FITTED_PAIRS]
    if len(fitted_pairs) < MIN_LABELS:
        return np.full(len(votes), np.nan)

    rows, signs = pair_rows[fitted_pairs], majority_votes[fitted_pairs].astype(np.float32)
    penalized = {str(name): values.to_numpy() for name, values in features.items()}
    main = {name: penalized.pop(name) for name in PAIR_FEATURES if name in penalized}
    covariates = Covariates.from_features(rows, main, penalized, asked_steps=np.zeros(len(votes)))
    differences = (embeddings[first[rows]] - embeddings[second[rows]]) * signs[:, None]
    with threadpool_limits(1):  # The matrices are small, and the result must not depend on the core count.
        fit = fit_multistart([TeacherData(differences, covariates)])
    returns = fit.reward_model.predict_returns(embeddings)
    gaps = returns[first[pair_rows]] - returns[second[pair_rows]]
    gaps[fitted_pairs] = fit.reward_model.cavity_means * signs
    return gaps[pair_indices] * orientations * (-1 if fit.is_inverted else 1)


def _encode_segments(segments: Iterable[tuple[str, Segment]]) -> tuple[list[str], Floats]:
    """Return the segments' keys and their embeddings, with shape (segments, embedding_dim)."""
    inputs = ((key, np.hstack([segment.observations, segment.actions], dtype=np.float32)) for key, segment in segments)
    sample = list(islice(inputs, NORMALIZATION_SEGMENT_COUNT))
    if not sample:
        return [], np.empty((0, 0))
    encoder = RandomFeatureEncoder(np.concatenate([steps for _, steps in sample]))
    keys, embeddings = zip(*((key, encoder.encode_segment(steps)) for key, steps in chain(sample, inputs)), strict=True)
    return list(keys), np.array(embeddings)
