"""The job that fits a reward model to a pair set's labels, and scores an episode set with it."""

from concurrent.futures import CancelledError
from pathlib import Path

from app.jobs.context import JobContext
from app.jobs.registry import Job
from app.results.scoring import ScoringRunResult
from app.reward_models.service import PairSetFitter
from app.scoring.frames import score_frames
from app.scoring.service import ScoringPayload, describe_scoring_fit
from app.scoring.store import save_scores
from pbrl.arrays import Floats
from pbrl.config import make_config
from pbrl.reward.model_file import load_reward_model
from storage.repositories.episodes import find_episode_set, list_episodes
from storage.repositories.runs import update_run_config


class ScoringJob(Job[ScoringPayload]):
    """On resume it reuses its saved model, and scores from the first episode with the cached embeddings."""

    payload_type = ScoringPayload

    def execute(self, context: JobContext) -> bool:
        workspace, model_path = self.workspace, self.workspace.get_run_directory(self.run.uid) / "reward-model.pt"
        if not (self.payload.fit and model_path.exists()):
            try:
                self._fit_model(context, model_path)
            except CancelledError:
                return False
        model = load_reward_model(model_path)
        episode_set = workspace.db.read(find_episode_set, self.payload.episode_set)
        episodes = workspace.db.read(list_episodes, episode_set.id)
        frame_scores: list[Floats] = []
        for episode in episodes:
            if not context.should_continue(len(frame_scores)):
                return False
            frame_scores.append(score_frames(workspace, episode, model))
        save_scores(workspace, episode_set, episodes, frame_scores)
        context.step = len(episodes)
        return True

    def _fit_model(self, context: JobContext, model_path: Path) -> None:
        def cancel_if_stopped() -> None:
            if not context.should_continue(0):
                raise CancelledError

        payload, pair_set = self.payload, self.run.pair_set
        config = make_config(pair_set.find_task(), changes={"learner": payload.learner})
        fitter = PairSetFitter(self.workspace, pair_set, config, payload.input_kind, on_segment=cancel_if_stopped)
        payload.fit = fitter.fit_and_save(model_path).model_copy(update={"out": None})  # The workspace can be moved.
        self.workspace.db.write(update_run_config, self.run, payload)

    def summarize(self) -> tuple[ScoringRunResult, str]:
        accuracy = self.payload.fit.test_accuracy if self.payload.fit else None
        result = ScoringRunResult.from_run(self.run, episodes=self.run.step, test_accuracy=accuracy)
        return result, f"It scored {self.run.step:,} episodes. {describe_scoring_fit(self.run) or ''}".strip()
