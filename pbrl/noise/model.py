"""The model of label flips that the audit, the noise-aware learner and imitation teachers share."""

from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from pbrl.arrays import Floats
from pbrl.noise.curves import SIGMOID_SLOPE, interpolate_levels
from pbrl.stats.ranks import compute_mid_ranks

MIN_LABELS_FOR_FEATURES = 150
_MAX_LABELS = 20_000
_MAX_CANDIDATES = 2
_MAX_SELECTED_FEATURES = 3
_LEVEL_GRID = np.array([0.02, 0.1, 0.2, 0.35, 0.5, 0.7, 0.95])
_get_loss = attrgetter("loss")


@dataclass(frozen=True)
class NoiseModel:
    """P(label) = (1 - e) q + e (1 - q).

    q is the probability that the preferred segment is the better one, according to evidence that does not depend on
    the label, such as an out-of-fold reward model. Uncalibrated evidence gets a fitted calibration, which may vary
    slightly with the features: otherwise the evidence's errors would be attributed to the teacher.

    e is the flip probability. It is constant, or a sigmoid between two levels of a weighted sum of feature ranks,
    which covers a threshold, a smooth trend and a mixture of features. A level may exceed 0.5, so that a region of
    systematically wrong labels can be represented.

    In this module, `evidence` has shape (labels, sources) and holds each source's score in favor of the label, in any
    unit. `feature_ranks` has shape (labels, features) and comes from `rank_features`.
    """

    evidence_scales: Floats
    """The mean absolute value of each source's nonzero evidence."""
    calibration: Floats
    """(sources, 2 + features): the coefficients of each source's log-weight. Empty if the evidence is calibrated."""
    levels: tuple[float, float]
    weights: Floats
    offset: float
    loss: float = 0.0
    """The negative log-likelihood of the labels plus the penalty for the model's parameters."""

    @property
    def selected_features(self) -> list[int]:
        """The indices of the features on which e depends."""
        return np.flatnonzero(self.weights).tolist()

    def predict_flip_probabilities(self, feature_ranks: Floats) -> Floats:
        """Return e, the flip probability given only the features."""
        return interpolate_levels(self.levels, feature_ranks @ self.weights + self.offset)

    def calibrate_evidence(self, evidence: Floats, feature_ranks: Floats) -> Floats:
        """Return the log-odds of q."""
        scaled = evidence / self.evidence_scales
        design = _build_calibration_design(scaled, feature_ranks, self.calibration)
        return _apply_calibration(scaled, design, self.calibration).sum(axis=1)

    def compute_flip_log_odds(self, evidence: Floats, feature_ranks: Floats) -> Floats:
        """Return the posterior log-odds of a flip. Unlike probabilities, they do not saturate and lose their order."""
        return logit(self.predict_flip_probabilities(feature_ranks)) - self.calibrate_evidence(evidence, feature_ranks)


def rank_features(features: Floats) -> Floats:
    """Return each column's centered ranks in (-0.5, 0.5), with 0 for NaN."""
    ranks = np.zeros(features.shape)
    for index, column in enumerate(features.T):
        is_present = ~np.isnan(column)
        ranks[is_present, index] = compute_mid_ranks(column[is_present]) - 0.5
    return ranks


def fit_noise_model(
    evidence: Floats, feature_ranks: Floats, is_calibrated: bool = False, penalized_count: int = 0
) -> NoiseModel:
    """Fit a model by forward selection of features under a BIC penalty, so that uniform noise gets a constant e.

    If `is_calibrated`, `evidence` is used as log-odds. The last `penalized_count` features have a larger penalty.
    """
    if len(evidence) > _MAX_LABELS:
        rows = np.random.default_rng(0).choice(len(evidence), _MAX_LABELS, replace=False)
        evidence, feature_ranks = evidence[rows], feature_ranks[rows]
    label_count, feature_count = feature_ranks.shape
    scales = np.array([np.abs(row[row != 0]).mean() if row.any() and not is_calibrated else 1.0 for row in evidence.T])
    calibration = np.zeros((len(scales), 0 if is_calibrated else 2 + feature_count))
    initial_constant = NoiseModel(scales, calibration, (0.1, 0.1), np.zeros(feature_count), 0.0)
    constant = _fit_parameters(initial_constant, [], evidence, feature_ranks)
    if label_count < MIN_LABELS_FOR_FEATURES:
        return constant

    # The best of many candidates can fit by chance, so the penalized features get a multiple-comparison penalty.
    bic_penalties = np.full(feature_count, 0.75 * np.log(label_count))
    bic_penalties[feature_count - penalized_count :] += np.log(max(1, penalized_count))

    def fit_with_penalty(initial: NoiseModel, features: list[int]) -> NoiseModel:
        model = _fit_parameters(initial, features, evidence, feature_ranks)
        # The last term is the penalty for the second level, which the first feature adds along with its weight.
        return replace(model, loss=model.loss + bic_penalties[features].sum() + np.log(label_count) / 2)

    step_models = _search_step_models(constant, evidence, feature_ranks, bic_penalties)
    best = min((fit_with_penalty(model, [feature]) for feature, model in step_models), key=_get_loss, default=None)
    while best and len(best.selected_features) < _MAX_SELECTED_FEATURES:
        candidates = _screen_features(best, evidence, feature_ranks, bic_penalties)
        extensions = (fit_with_penalty(best, [*best.selected_features, feature]) for feature in candidates)
        extended = min(extensions, key=_get_loss, default=best)
        if extended.loss >= best.loss:
            break
        best = extended
    return min(constant, best or constant, key=_get_loss)


def _build_calibration_design(scaled_evidence: Floats, feature_ranks: Floats, calibration: Floats) -> Floats:
    """Return the log-weights' regressors, (labels, sources, 2 + features): 1, log |evidence| and the feature ranks."""
    if not calibration.size:
        return np.empty((*scaled_evidence.shape, 0))
    log_magnitudes = np.log(np.abs(scaled_evidence) + 0.05)[..., None]
    features = np.broadcast_to(feature_ranks[:, None], (*scaled_evidence.shape, feature_ranks.shape[1]))
    return np.concatenate([np.ones_like(log_magnitudes), log_magnitudes, features], axis=-1)


def _apply_calibration(scaled_evidence: Floats, design: Floats, calibration: Floats) -> Floats:
    return scaled_evidence * np.exp(np.einsum("lsc,sc->ls", design, calibration))


def _search_step_models(
    constant: NoiseModel, evidence: Floats, feature_ranks: Floats, bic_penalties: Floats
) -> list[tuple[int, NoiseModel]]:
    """Grid-search a step function of each feature, and return the best (feature, model) whose gains beat the penalty.

    The likelihood is multimodal, so gradient descent from the `constant` model would stop at the nearest mode.
    """
    # A constant model attributes feature-dependent noise to the evidence. So keep only the intercepts of its
    # calibration, and also try a larger weight on the evidence.
    intercept_mask = np.eye(1, constant.calibration.shape[1])
    baseline = replace(constant, calibration=constant.calibration * intercept_mask)
    multipliers = np.array([1.0, 3.0] if constant.calibration.size else [1.0])
    q = expit(baseline.calibrate_evidence(evidence, feature_ranks)[:, None, None] * multipliers[:, None])
    log_likelihoods = np.log(q + _LEVEL_GRID * (1 - 2 * q))  # (labels, multipliers, levels)
    totals = log_likelihoods.sum(axis=0)
    candidates = []
    for feature, column in enumerate(feature_ranks.T):
        order = np.argsort(column)
        cuts = np.flatnonzero(np.diff(column[order]) > 0)
        if len(cuts) == 0:
            continue
        below = np.cumsum(log_likelihoods[order], axis=0)[cuts]
        above = totals - below
        scores = below.max(axis=-1) + above.max(axis=-1)
        cut, multiplier = np.unravel_index(scores.argmax(), scores.shape)
        model = replace(
            baseline,
            calibration=baseline.calibration + np.log(multipliers[multiplier]) * intercept_mask,
            levels=(_LEVEL_GRID[below[cut, multiplier].argmax()], _LEVEL_GRID[above[cut, multiplier].argmax()]),
            weights=np.eye(feature_ranks.shape[1])[feature],
            offset=-column[order[cuts[cut] : cuts[cut] + 2]].mean(),
        )
        candidates.append((scores.max() - totals.max() - bic_penalties[feature], feature, model))
    candidates.sort(key=lambda candidate: -candidate[0])
    return [(feature, model) for gain, feature, model in candidates[:_MAX_CANDIDATES] if gain > 0]


def _screen_features(model: NoiseModel, evidence: Floats, feature_ranks: Floats, bic_penalties: Floats) -> list[int]:
    """Return the unselected features with the largest gains by a score test, which needs no refit."""
    (low, high), e = model.levels, model.predict_flip_probabilities(feature_ranks)
    q = expit(model.calibrate_evidence(evidence, feature_ranks))
    offset_scores = (1 - 2 * q) / (q + e * (1 - 2 * q)) * (e - low) * (high - e) / (high - low + 1e-12)
    scores = offset_scores[:, None] * feature_ranks
    fitted_scores = np.column_stack([offset_scores, scores[:, model.selected_features]])
    scores -= fitted_scores @ np.linalg.lstsq(fitted_scores, scores)[0]
    gains = scores.sum(axis=0) ** 2 / (2 * np.sum(scores**2, axis=0) + 1e-9) - bic_penalties / 2
    gains[model.selected_features] = 0
    return [feature for feature in np.argsort(-gains)[:_MAX_CANDIDATES].tolist() if gains[feature] > 0]


def _fit_parameters(initial: NoiseModel, features: list[int], evidence: Floats, feature_ranks: Floats) -> NoiseModel:
    """Return the maximum a posteriori model in which e depends on the columns `features`, starting from `initial`."""
    scaled = evidence / initial.evidence_scales
    design = _build_calibration_design(scaled, feature_ranks, initial.calibration)
    sigmoid_inputs = SIGMOID_SLOPE * np.column_stack([feature_ranks[:, features], np.ones(len(evidence))])
    prior_means, prior_stds = _build_priors(len(initial.evidence_scales), initial.calibration.shape[1], len(features))
    calibration_size = initial.calibration.size

    def unpack_parameters(parameters: Floats) -> tuple[Floats, float, float, Floats]:
        low, high = expit(parameters[calibration_size : calibration_size + 2]).tolist()
        calibration = parameters[:calibration_size].reshape(initial.calibration.shape)
        return calibration, low, high if features else low, parameters[calibration_size + 2 :]

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        calibration, low, high, sigmoid_weights = unpack_parameters(parameters)
        calibrated = _apply_calibration(scaled, design, calibration)
        sigmoid = expit(sigmoid_inputs @ sigmoid_weights) if features else np.zeros(len(evidence))
        e, q = low + (high - low) * sigmoid, expit(calibrated.sum(axis=1))
        likelihoods = q + e * (1 - 2 * q)
        grad_e, grad_log_odds = (1 - 2 * q) / likelihoods, (1 - 2 * e) * q * (1 - q) / likelihoods
        gradient = np.r_[
            np.einsum("ls,lsc->sc", grad_log_odds[:, None] * calibrated, design).ravel(),
            [grad_e @ (1 - sigmoid) * low * (1 - low), grad_e @ sigmoid * high * (1 - high)],
            (grad_e * (high - low) * sigmoid * (1 - sigmoid)) @ sigmoid_inputs,
        ]
        deviations = (parameters - prior_means) / prior_stds
        return float(deviations @ deviations / 2 - np.log(likelihoods).sum()), deviations / prior_stds - gradient

    result = minimize(
        compute_loss_and_gradient,
        np.r_[initial.calibration.ravel(), logit(initial.levels), initial.weights[features], initial.offset],
        jac=True,
        method="L-BFGS-B",
        bounds=np.column_stack([prior_means - 6 * prior_stds, prior_means + 6 * prior_stds]),
        options={"ftol": 1e-6},
    )
    calibration, low, high, sigmoid_weights = unpack_parameters(result.x)
    weights = np.zeros(len(initial.weights))
    weights[features] = sigmoid_weights[:-1]
    # The caller adds a BIC penalty for e's parameters, so subtract their prior to avoid penalizing them twice.
    loss = result.fun - np.sum(((result.x - prior_means) / prior_stds)[calibration_size:] ** 2) / 2
    return NoiseModel(initial.evidence_scales, calibration, (low, high), weights, sigmoid_weights[-1], loss)


def _build_priors(source_count: int, calibration_dim: int, feature_count: int) -> tuple[Floats, Floats]:
    """Return the mean and standard deviation of each parameter's normal prior, which favors a low flip probability."""
    calibration = [(1.2, 1.0), (0.1, 0.4), *calibration_dim * [(0.0, 0.3)]][:calibration_dim]
    levels = 2 * [(-1.5, 3.0 if feature_count else 1.5)]
    sigmoid_weights = (feature_count + 1) * [(0.0, 10.0)]
    means, stds = np.array(source_count * calibration + levels + sigmoid_weights).T
    return means, stds
