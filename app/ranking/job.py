"""The job that chooses the pairs of an episode set as their labels arrive. Its only state is the label log."""

from dataclasses import replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from app.episode_sets.segments import SegmentPool
from app.jobs.context import JobContext
from app.jobs.progress import show_progress
from app.jobs.registry import Job
from app.labelling.gatherer import DatabaseGatherer
from app.ranking.ranker import Level, build_comparisons
from app.ranking.service import RankingPayload, rank_pair_set
from app.ranking.sources import read_pair_set
from app.results.ranking import RankingRunResult
from pbrl.arrays import Integers
from pbrl.ranking.bradley_terry import BradleyTerryFit, Comparisons, compute_information, fit_bradley_terry
from pbrl.ranking.selection import SETTLED_CONFIDENCE, estimate_confidence, select_pairs
from storage.db.engine import Connection
from storage.repositories.labels.ranking import get_label_version
from storage.repositories.pairs import count_pairs
from storage.repositories.queue.questions import withdraw_questions
from storage.repositories.runs import read_metrics

QUEUE_SIZE = 6
"""The number of pairs kept queued, so that their clips are transcoded before they are shown."""
_EPISODES_PER_BATCH_PAIR = 20


class RankingJob(Job[RankingPayload]):
    payload_type = RankingPayload

    def execute(self, context: JobContext) -> bool:
        pool = SegmentPool(self.workspace, self.payload.episode_set)
        gatherer = DatabaseGatherer(self.workspace, self.run, self.payload.seed)
        previous_state = None
        with (
            threadpool_limits(limits=1, user_api="blas"),
            gatherer.run_worker() as check_teacher,
            show_progress(self.run.name, self.payload.max_pairs) as update_progress,
        ):
            while True:
                check_teacher()
                with self.workspace.db.read_transaction() as connection:
                    pending_count = gatherer.count_pending_queries(connection)
                    pair_count = count_pairs(connection, self.run.pair_set.id)
                    state = pending_count, pair_count, get_label_version(connection, self.run.pair_set.id)
                if not context.should_continue(pair_count - pending_count, paused=state == previous_state):
                    return False
                if state != previous_state and self._update_queue(context, pool, gatherer, pending_count):
                    return True
                previous_state = state
                update_progress(context.step, "waiting for labels" if gatherer.is_async else None)

    def on_finished(self, connection: Connection) -> None:
        withdraw_questions(connection, self.run.pair_set.id)

    def summarize(self) -> tuple[RankingRunResult, str]:
        workspace, run = self.workspace, self.run
        latest = [{"labels": 0, "confidence": None}, *workspace.db.read(read_metrics, run.id)][-1]
        label_count, confidence = latest["labels"], latest["confidence"]
        has_labels = not read_pair_set(workspace, run.pair_set).select_labels()[0].empty
        result = RankingRunResult.from_run(
            run,
            pairs=run.step,
            labels=label_count,
            confidence=confidence,
            is_settled=(confidence or 0) >= SETTLED_CONFIDENCE,
            ranking=rank_pair_set(workspace, run.pair_set, Level.EPISODE).to_result().ranking if has_labels else [],
        )
        return result, (
            f"The confidence is {confidence or 0:.0%} after {label_count:,} labels, and the target is "
            f"{SETTLED_CONFIDENCE:.0%}. Show the ranking with: preflab rank {run.name}"
        )

    def _update_queue(
        self, context: JobContext, pool: SegmentPool, gatherer: DatabaseGatherer, pending_count: int
    ) -> bool:
        """Refit the scores and refill the queue. Return True if the run has finished."""
        payload, keys = self.payload, pd.Index([episode.key for episode, _ in pool.windows])
        source = read_pair_set(self.workspace, self.run.pair_set)
        comparisons = build_comparisons(source.select_labels()[0], keys.get_indexer(source.segments["episode_key"]))
        fit = fit_bradley_terry(comparisons, len(keys))
        confidence = estimate_confidence(fit, payload.worst_count)
        context.record_metrics(context.step, {"labels": len(comparisons.votes), "confidence": confidence})
        if confidence >= SETTLED_CONFIDENCE and len(comparisons.votes):
            return True
        asked_keys = [episode_key for pair in gatherer.list_asked_pairs() for episode_key, _ in pair]
        asked_pairs = keys.get_indexer(pd.Index(asked_keys, dtype="str")).reshape(-1, 2)
        queue_size = QUEUE_SIZE if gatherer.is_async else max(QUEUE_SIZE, len(keys) // _EPISODES_PER_BATCH_PAIR)
        index_pairs = select_pairs(
            _discount_unlabelled_pairs(fit, asked_pairs, comparisons),
            min(queue_size - pending_count, payload.max_pairs - len(asked_pairs)),
            payload.worst_count,
            pool.strata,
            asked_pairs.tolist(),
            np.random.default_rng([payload.seed, len(asked_pairs)]),
        )
        if index_pairs:
            segments = pool.load_segments(np.union1d(asked_pairs, index_pairs).tolist())
            typical_return = float(np.mean([segment.true_return or 0 for segment in segments]))
            gatherer.submit_queries(pool.build_pairs(np.array(index_pairs)), context.step, typical_return)
        return not (index_pairs or pending_count)


def _discount_unlabelled_pairs(fit: BradleyTerryFit, pairs: Integers, comparisons: Comparisons) -> BradleyTerryFit:
    """Reduce the variances as if all `pairs` had labels. Otherwise one uncertain episode would fill the queue."""
    item_count = len(fit.scores)
    pairs = pairs[~np.isin(pairs @ [item_count, 1], comparisons.first * item_count + comparisons.second)]
    information = compute_information(fit.scores[pairs[:, 0]] - fit.scores[pairs[:, 1]], fit.tie_odds)
    precisions = np.bincount(pairs.ravel(), np.repeat(information, 2), item_count)
    return replace(fit, variances=fit.variances / (1 + fit.variances * precisions))
