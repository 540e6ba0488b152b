"""The duel job: it proposes duels, applies their labels, and records the regret."""

import json
from bisect import bisect_right

import numpy as np
from threadpoolctl import threadpool_limits

from app.dueling.service import DuelConfig, get_best_policy_path, get_regret_path, read_best_policy
from app.dueling.session import MAX_PENDING_QUERIES, DuelSession
from app.jobs.context import JobContext
from app.jobs.progress import show_progress
from app.jobs.registry import Job
from app.results.runs import DuelResult
from pbrl.dueling.arena import Arena
from pbrl.dueling.mdps.builder import build_mdp
from pbrl.dueling.mdps.policy_summary import list_likely_decisions
from pbrl.dueling.task import TrajectoryConverter
from pbrl.files import atomic_write
from storage.db.engine import Connection
from storage.repositories.labels.log import count_failures, summarize_labels
from storage.repositories.queue.questions import withdraw_questions
from storage.repositories.runs import read_metrics, save_preview


class DuelJob(Job[DuelConfig]):
    payload_type = DuelConfig

    def execute(self, context: JobContext) -> bool:
        config = self.payload
        # The matrices are small, and on a busy machine, multithreaded BLAS is several times slower.
        with threadpool_limits(limits=1, user_api="blas"):
            arena = Arena(build_mdp(config.definition), config.algorithm, config.settings, config.seed)
            session = DuelSession(self.workspace, self.run, config, arena)
            is_finished = self._run_rounds(context, arena, session)
            context.step = session.round
            if session.round:
                self._record_progress(context, arena, session.round)
            regret = arena.compute_regret()
        with atomic_write(get_regret_path(self.workspace, self.run)) as temporary_path:
            np.save(temporary_path, [regret.score, regret.preference])
        return is_finished

    def on_finished(self, connection: Connection) -> None:
        withdraw_questions(connection, self.run.pair_set.id)

    def summarize(self) -> tuple[DuelResult, str]:
        workspace, run = self.workspace, self.run
        curve = workspace.db.read(read_metrics, run.id)
        label_count, error_rate = workspace.db.read(summarize_labels, run.label_selector)
        regret, preference_regret = np.load(get_regret_path(workspace, run)).tolist()
        result = DuelResult.from_run(
            run,
            rounds=run.step,
            labels=label_count,
            failures=workspace.db.read(count_failures, run.pair_set.id),
            label_error_rate=error_rate,
            regret=regret,
            preference_regret=preference_regret,
            curve=curve,
            best_policy=read_best_policy(workspace, run),
        )
        if not curve:
            return result, ""
        return result, (
            f"Regret {curve[-1]['regret']:,.1f} after {run.step:,} rounds and {label_count:,} labels. The best policy "
            f"so far scores {curve[-1]['best_policy_score']:.3g}, and the optimum {curve[-1]['optimal_score']:.3g}."
        )

    def _run_rounds(self, context: JobContext, arena: Arena, session: DuelSession) -> bool:
        round_count, is_async = self.payload.rounds, session.gatherer.is_async
        metric_rounds = _list_metric_rounds(round_count)
        with (
            session.gatherer.run_worker() as check_teacher,
            show_progress(self.run.name, round_count) as update_progress,
        ):
            while session.round < round_count or session.pending_count:
                is_paused = session.round == round_count or session.pending_count >= MAX_PENDING_QUERIES
                if not context.should_continue(session.round, is_paused):
                    return False
                check_teacher()
                is_metric_round = False
                if not is_paused:
                    next_metric_round = metric_rounds[bisect_right(metric_rounds, session.round)]
                    session.submit_duels(next_metric_round - session.round)
                    is_metric_round = session.round == next_metric_round
                # Record after every label from a person, so that the page shows its effect.
                if (session.apply_new_labels() and is_async) or is_metric_round:
                    self._record_progress(context, arena, session.round)
                update_progress(session.round, "waiting for labels" if is_async else None)
        return True

    def _record_progress(self, context: JobContext, arena: Arena, step: int) -> None:
        definition, mdp = self.payload.definition, arena.mdp
        policy, regret = arena.learner.get_best_policy(), arena.compute_regret()
        with atomic_write(get_best_policy_path(self.workspace, self.run)) as temporary_path:
            temporary_path.write_text(json.dumps(list_likely_decisions(definition, mdp, policy)))
        # With a fixed seed, the preview changes only when the policy does.
        trajectory = mdp.sample_trajectory(policy, np.random.default_rng(0))
        episode = TrajectoryConverter(definition, mdp.weights).to_segment(trajectory)
        self.workspace.db.write(save_preview, self.run.id, step, episode)
        metrics = {
            "regret": regret.score[-1],
            "preference_regret": regret.preference[-1],
            "candidates": arena.learner.candidate_count,
            "best_policy_score": arena.optimal_score - arena.compute_suboptimality(policy[None]).item(),
            "optimal_score": arena.optimal_score,
        }
        context.record_metrics(step, metrics)


def _list_metric_rounds(round_count: int) -> list[int]:
    """Return the rounds at which to record metrics. They are dense early on, and the same for every seed."""
    rounds = np.concatenate([np.geomspace(1, round_count, 20), np.linspace(1, round_count, 40)])
    return np.unique(np.rint(rounds).astype(int)).tolist()
