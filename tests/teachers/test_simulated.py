from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbrl.episodes import Segment
from pbrl.errors import InputError
from pbrl.pairs import Pairs
from teachers.simulated.factory import make_simulated_teacher
from teachers.simulated.feature_noise import get_hybrid_alpha
from teachers.spec import parse_teacher

# Each kind's feature, and whether high values cause errors.
NOISE_FEATURES = {
    "distance": ("distance", False),
    "vae": ("latent_distance", False),
    "magnitude": ("magnitude", True),
    "margin": ("margin", False),
    "distance-hybrid": ("distance", False),
    "vae-hybrid": ("latent_distance", False),
    "magnitude-hybrid": ("magnitude", True),
}
KINDS, SEEDS = st.sampled_from([*NOISE_FEATURES, "adversarial"]), st.integers(0, 10**6)
DRAW_MODES = st.sampled_from(["rank", "bernoulli"])


def make_random_pairs(count, seed):
    rng = np.random.default_rng(seed)
    features = {name: 1 + rng.exponential(2, count) for name in ("distance", "latent_distance", "magnitude", "margin")}
    features["magnitude"] -= 1
    return Pairs(np.arange(count), *rng.normal(10, 3, (2, count)), features, rng.random(count), lambda: ((), ()))


def make_pairs_with_returns(*returns, typical_return=None):
    first, second = np.array(returns, float).T
    return replace(
        make_random_pairs(len(first), 0), return_first=first, return_second=second, typical_return=typical_return
    )


def label_in_batches(spec, pairs, batch_size=None, seed=0):
    teacher, batch_size = (
        make_simulated_teacher(parse_teacher(spec), None, np.random.default_rng(seed)),
        batch_size or len(pairs),
    )
    choices = []
    for start in range(0, len(pairs), batch_size):
        rows = slice(start, start + batch_size)
        columns = {
            name: getattr(pairs, name)[rows] for name in ("ids", "return_first", "return_second", "first_probability")
        }
        features = {name: values[rows] for name, values in pairs.features.items()}
        choices += teacher.label_pairs(replace(pairs, features=features, **columns)).choices.tolist()
    return np.array(choices)


def find_flips(spec, pairs, batch_size=None, seed=0):
    return label_in_batches(spec, pairs, batch_size, seed) != pairs.true_choices()


@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize("kind", [*NOISE_FEATURES, "adversarial"])
@settings(max_examples=3)
@given(rate=st.sampled_from([0.1, 0.2, 0.3, 0.4]), draw=DRAW_MODES, seed=SEEDS)
def test_flips_match_rate_and_follow_feature(kind, batch_size, rate, draw, seed):
    pairs = make_random_pairs(600 if batch_size == 1 else 4000, seed)
    is_flipped = find_flips(f"{kind}:{rate},draw={draw}", pairs, batch_size, seed)
    assert is_flipped.mean() == pytest.approx(rate, abs=1e-9 if (batch_size, draw) == (100, "rank") else 0.025)
    wrong_probability = np.where(pairs.true_choices() == "first", 1 - pairs.first_probability, pairs.first_probability)
    values, flips_high_values = (
        (wrong_probability, True)
        if kind == "adversarial"
        else (pairs.features[NOISE_FEATURES[kind][0]], NOISE_FEATURES[kind][1])
    )
    is_noisy_half = (values > np.median(values)) == flips_high_values
    assert is_flipped[is_noisy_half].mean() > 1.3 * is_flipped[~is_noisy_half].mean()


def test_single_pair_batches_keep_rate_under_drift():
    pairs = make_random_pairs(1000, 0)
    pairs.features["distance"] += np.linspace(0, 60, 1000)
    assert find_flips("distance:0.3", pairs, batch_size=1).mean() == pytest.approx(0.3, abs=0.02)


@given(KINDS, DRAW_MODES, SEEDS, st.sampled_from([1, 100]))
def test_flips_are_invariant_to_segment_order(kind, draw, seed, batch_size):
    pairs, spec = make_random_pairs(100, seed), f"{kind}:0.3,draw={draw}"
    swapped = replace(pairs, return_first=pairs.return_second, return_second=pairs.return_first)
    swapped = replace(swapped, first_probability=1 - pairs.first_probability)
    np.testing.assert_array_equal(find_flips(spec, pairs, batch_size), find_flips(spec, swapped, batch_size))


@given(st.sampled_from(["distance", "vae", "magnitude"]), DRAW_MODES, SEEDS, st.sampled_from([1, 100]))
def test_hybrid_with_extreme_alpha_equals_pure_teacher(kind, draw, seed, batch_size):
    pairs = make_random_pairs(100, seed)
    for alpha, pure_kind in ((0, "margin"), (1, kind)):
        hybrid = label_in_batches(f"{kind}-hybrid:0.3,alpha={alpha},draw={draw}", pairs, batch_size)
        np.testing.assert_array_equal(hybrid, label_in_batches(f"{pure_kind}:0.3,draw={draw}", pairs, batch_size))


def test_default_hybrid_alpha_matches_paper():
    alphas_by_task = {
        "walker-walk": [0.5, 0.5, 0.7, 0.9],
        "cheetah-run": [0.9, 0.3, 0.3, 0.1],
        "quadruped-walk": [0.9, 0.5, 0.5, 0.3],
    }
    for task, alphas in (alphas_by_task | {"hammer": [0.5] * 4}).items():
        assert [
            get_hybrid_alpha(parse_teacher(f"magnitude-hybrid:{rate}"), task) for rate in (0.1, 0.2, 0.3, 0.4)
        ] == alphas
    assert get_hybrid_alpha(parse_teacher("distance-hybrid:0.4"), "walker-walk") == 0.5


def test_noise_never_flips_ties():
    pairs = make_pairs_with_returns((2, 1), (1, 1), (1, 2))
    assert label_in_batches("oracle", pairs).tolist() == ["first", "tie", "second"]
    for spec in ("uniform:1", "distance:1", "margin:1,draw=bernoulli"):
        assert label_in_batches(spec, pairs).tolist() == ["second", "tie", "first"]


def test_bpref_teachers_apply_their_parameters():
    pairs = make_pairs_with_returns((0.9, 0.1), (5.0, 5.9), (1.1, 0.0), typical_return=10)
    assert label_in_batches("skip", pairs).tolist() == ["skip", "second", "first"]
    assert label_in_batches("equal", pairs).tolist() == ["tie", "tie", "first"]
    repeated_pairs = make_pairs_with_returns(*[(np.log(3), 0)] * 10_000)
    for spec, rate in {"stochastic": 0.25, "stochastic:2": 0.1, "mistake": 0.1, "uniform:0.3": 0.3}.items():
        assert find_flips(spec, repeated_pairs).mean() == pytest.approx(rate, abs=0.015)

    early, late = (Segment(np.zeros((2, 1)), np.zeros((2, 1)), np.array(rewards)) for rewards in ([1.0, 0], [0, 0.95]))
    stepwise_pairs = replace(make_pairs_with_returns((1, 0.95)), segments=lambda: ([early], [late]))
    assert [label_in_batches(spec, stepwise_pairs)[0] for spec in ("myopic", "myopic:0.96")] == ["second", "first"]


def test_custom_score_function_selects_flips(tmp_path):
    (tmp_path / "noise.py").write_text(
        "def low_return(pairs): return -pairs.return_first - pairs.return_second\ndef scalar(pairs): return 1"
    )
    pairs = make_random_pairs(100, 0)
    total = pairs.return_first + pairs.return_second
    np.testing.assert_array_equal(
        find_flips(f"custom:0.2,score={tmp_path}/noise.py:low_return", pairs), total < np.quantile(total, 0.2)
    )
    with pytest.raises(InputError, match="one finite number for each"):
        find_flips(f"custom:0.2,score={tmp_path}/noise.py:scalar", pairs)


def test_spec_name_is_canonical():
    assert parse_teacher(" Magnitude_Hybrid: .20, draw=rank ,alpha=1").name == "magnitude-hybrid:0.2,alpha=1,draw=rank"


def test_invalid_specs_are_rejected():
    for text in (
        "distance",
        "oracle:0.1",
        "uniform:nan",
        "uniform:0.1,draw=rank",
        "vae:0.1,encoder=cnn",
        "vae-hybrid:0.1,alpha=2",
    ):
        with pytest.raises(InputError):
            parse_teacher(text)
