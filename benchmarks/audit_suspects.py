"""Average precision of the suspect ranking and of cleanlab's, given the same out-of-fold predictions.

.uv/*/bin/uv sync --frozen --group benchmarks
python benchmarks/audit_suspects.py [--trajectories FILE] [--rate 0.2] [--seeds 20]
"""

import argparse
from pathlib import Path

import numpy as np
from cleanlab.rank import get_label_quality_scores
from planted_noise import FEATURE_NOISES, compute_bernoulli_probabilities, inject_noise, load_episodes, sample_pairs
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit, logit
from sklearn.metrics import average_precision_score

from pbrl.audit.predictions import add_out_of_fold_predictions
from pbrl.audit.summary import audit_labels
from pbrl.data.label_table import encode_votes

LABEL_COUNT = 1_000
CLEANLAB_METHODS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")


def evaluate_rankings(clean_table, segments, kind, mode, rate, rng):
    """Return the average precision of cleanlab, PrefLab and an oracle, then the cleaned set's error rate and size."""
    table = add_out_of_fold_predictions(inject_noise(clean_table, kind, mode, rate, rng), segments.items())
    table = table[clean_table["choice"] != "tie"].drop(columns=["return_first", "return_second"])
    is_flipped = table["choice"] != clean_table["choice"][table.index]
    first_wins = expit((table["predicted_first"] - table["predicted_second"]).to_numpy())
    classes = (table["choice"] == "second").to_numpy(int)
    probabilities = np.column_stack([first_wins, 1 - first_wins])
    cleanlab_precision = max(
        average_precision_score(is_flipped, -get_label_quality_scores(classes, probabilities, method=method))
        for method in CLEANLAB_METHODS
    )
    suspects = audit_labels(table).suspects
    preflab_precision = average_precision_score(is_flipped, np.nan_to_num(suspects.log_odds, nan=-1e9))
    oracle_precision = np.nan
    if kind in FEATURE_NOISES and mode == "bernoulli":
        flip_probabilities = compute_bernoulli_probabilities(clean_table, kind, rate)[table.index]
        oracle_precision = compute_oracle_precision(table, is_flipped, flip_probabilities)
    kept_rows = suspects.drop_suspects(table).index
    error_rate, kept_fraction = is_flipped[kept_rows].mean(), len(kept_rows) / len(table)
    return cleanlab_precision, preflab_precision, oracle_precision, error_rate, kept_fraction


def compute_oracle_precision(table, is_flipped, probabilities):
    """Return the average precision given the true flip probabilities, and predictions calibrated on true labels."""
    evidence = ((table["predicted_first"] - table["predicted_second"]) * encode_votes(table)).to_numpy()
    corrected_evidence = np.where(is_flipped, -evidence, evidence)
    weight = minimize_scalar(lambda scale: -log_expit(scale * corrected_evidence).sum(), bounds=(0, 1000)).x
    return average_precision_score(is_flipped, logit(probabilities.clip(1e-9, 1 - 1e-9)) - weight * evidence)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trajectories", type=Path)
    parser.add_argument("--rate", type=float, default=0.2)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    episodes = load_episodes(arguments.trajectories)
    rng = np.random.default_rng(0)
    pair_sets = [sample_pairs(episodes, LABEL_COUNT, rng) for _ in range(arguments.seeds)]

    print("| Noise | cleanlab | PrefLab | (1 - AP) ratio | True noise model | Cleaned error rate | Labels kept |")
    noises = [
        ("uniform", "bernoulli"),
        *((kind, mode) for mode in ("rank", "bernoulli") for kind in FEATURE_NOISES),
    ]
    for kind, mode in noises:
        results = [evaluate_rankings(*pair_set, kind, mode, arguments.rate, rng) for pair_set in pair_sets]
        cleanlab_precision, preflab_precision, oracle_precision, error_rate, kept_fraction = np.mean(results, axis=0)
        error_ratio = (1 - preflab_precision) / (1 - cleanlab_precision)
        precisions = f"{cleanlab_precision:.3f} | {preflab_precision:.3f} | {error_ratio:.0%} | {oracle_precision:.3f}"
        precisions = precisions.replace("nan", "-")
        print(f"| {kind}, {mode} | {precisions} | {error_rate:.1%} | {kept_fraction:.0%} |", flush=True)


if __name__ == "__main__":
    main()
