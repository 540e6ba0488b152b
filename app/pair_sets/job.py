"""The job that fills a pair set in the background."""

from app.jobs.context import JobContext
from app.jobs.registry import Job
from app.pair_sets.service import PairSetPayload, generate_pairs
from app.results.runs import PairCountResult
from storage.repositories.pairs import add_pairs, count_pairs


class PairSetJob(Job[PairSetPayload]):
    payload_type = PairSetPayload

    def execute(self, context: JobContext) -> bool:
        db, pair_set = self.workspace.db, self.run.pair_set
        if not db.read(count_pairs, pair_set.id):  # An earlier attempt may have been killed just after storing them.
            db.write(add_pairs, pair_set, generate_pairs(self.workspace, self.payload))
        return True

    def summarize(self) -> tuple[PairCountResult, str]:
        return PairCountResult.from_run(self.run, pairs=self.payload.count), f"It has {self.payload.count:,} pairs."
