"""Alternating optimization of the reward model and the teachers' noise models, from several initializations."""

from dataclasses import dataclass, replace

import numpy as np

from pbrl.arrays import Floats
from pbrl.noise.covariates import Covariates
from pbrl.noise.expectation_propagation import BayesianRewardModel
from pbrl.noise.initialization import compute_spectral_initializations
from pbrl.noise.model import MIN_LABELS_FOR_FEATURES, NoiseModel

_INITIAL_FLIP_PROBABILITY = 0.25
_ROUND_COUNT = 2
_MAX_SEARCH_LABELS = 3000


@dataclass(frozen=True)
class TeacherData:
    """One teacher's decisive labels."""

    differences: Floats
    """The preferred segment's embedding minus the other's, with shape (labels, embedding_dim)."""
    covariates: Covariates

    def subsample_labels(self, stride: int) -> "TeacherData":
        return TeacherData(self.differences[::stride], replace(self.covariates, ranks=self.covariates.ranks[::stride]))

    def make_initializations(self) -> list[Floats]:
        """Return initial flip probabilities: a constant, then spectral ones if there are enough labels."""
        initializations: list[Floats] = [np.full(len(self.differences), _INITIAL_FLIP_PROBABILITY)]
        if len(self.differences) >= MIN_LABELS_FOR_FEATURES:
            initializations += compute_spectral_initializations(self.differences, self.covariates)
        return initializations


class AlternatingFit:
    """The state of the optimization from one initialization. Each list has one entry per teacher."""

    def __init__(self, teachers: list[TeacherData], flip_probabilities: list[Floats]) -> None:
        self._teachers, self.flip_probabilities = teachers, flip_probabilities
        self.reward_model = BayesianRewardModel(np.concatenate([teacher.differences for teacher in teachers]))
        self.log_odds: list[Floats] = []
        """The reward model's leave-one-out log-odds that each label is correct."""
        self.noise_models: list[NoiseModel] = []

    def run_rounds(self, round_count: int) -> "AlternatingFit":
        """Update the reward model and then the noise models, `round_count` times, and return self."""
        boundaries = np.cumsum([len(teacher.differences) for teacher in self._teachers])[:-1]
        for _ in range(round_count):
            all_log_odds = self.reward_model.run_expectation_propagation(np.concatenate(self.flip_probabilities))
            self.log_odds = np.split(all_log_odds, boundaries)
            self.noise_models = [
                teacher.covariates.fit_noise_model(log_odds)
                for teacher, log_odds in zip(self._teachers, self.log_odds, strict=True)
            ]
            self.flip_probabilities = self.predict_flip_probabilities(self._teachers)
        return self

    def predict_flip_probabilities(self, teachers: list[TeacherData]) -> list[Floats]:
        return [
            model.predict_flip_probabilities(teacher.covariates.ranks)
            for model, teacher in zip(self.noise_models, teachers, strict=True)
        ]

    @property
    def is_inverted(self) -> bool:
        """Whether most labels are estimated as flipped. Negating the reward and all flips has equal likelihood."""
        return bool(np.concatenate(self.flip_probabilities).mean() >= 0.5)


def fit_multistart(teachers: list[TeacherData]) -> AlternatingFit:
    """Return the fit with the lowest loss. An inverted fit is chosen only if every initialization ends inverted."""
    stride = 1 + sum(len(teacher.differences) for teacher in teachers) // _MAX_SEARCH_LABELS
    sample = [teacher.subsample_labels(stride) for teacher in teachers]
    by_teacher = [teacher.make_initializations() for teacher in sample]
    start_count = max(map(len, by_teacher))
    initializations = [[options[index % len(options)] for options in by_teacher] for index in range(start_count)]
    fits = (AlternatingFit(sample, initialization).run_rounds(_ROUND_COUNT) for initialization in initializations)
    best = min(fits, key=lambda fit: (fit.is_inverted, sum(model.loss for model in fit.noise_models)))
    if stride == 1:
        return best.run_rounds(1)
    return AlternatingFit(teachers, best.predict_flip_probabilities(teachers)).run_rounds(_ROUND_COUNT)
