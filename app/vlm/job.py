"""The job that labels a pair set or tests prompts with a VLM. Its step is the number of pairs processed."""

from app.jobs.context import JobContext
from app.jobs.registry import Job
from app.labelling.registry import open_teacher
from app.labelling.service import label_in_job
from app.results.runs import PairCountResult
from app.vlm.backend import open_backend
from app.vlm.evaluator import PairEvaluator
from app.vlm.files import FileReplyCache
from app.vlm.service import VlmPayload, read_test_answers, write_test_answers
from pbrl.errors import InputError
from storage.repositories.pairs import list_pair_summaries
from storage.repositories.vlm import VlmAnswer
from teachers.spec import TeacherSpec, parse_teacher
from teachers.vlm.model import CallLimitError, VlmFailure


class VlmJob(Job[VlmPayload]):
    payload_type = VlmPayload

    def execute(self, context: JobContext) -> bool:
        spec = parse_teacher(self.payload.spec)
        if self.payload.pairs is not None:
            return self._test_prompts(context, spec)
        return label_in_job(open_teacher(self.workspace, self.run.pair_set, spec, name=self.run.teacher), context)

    def summarize(self) -> tuple[PairCountResult, str]:
        run = self.run
        return PairCountResult.from_run(run, pairs=run.step), f"{run.teacher} processed {run.step:,} pairs."

    def _test_prompts(self, context: JobContext, spec: TeacherSpec) -> bool:
        workspace, run = self.workspace, self.run
        answers = read_test_answers(workspace, run)
        pairs = workspace.db.read(list_pair_summaries, ids=self.payload.pairs)
        backend, cache = open_backend(workspace.directory, spec), FileReplyCache(workspace.get_run_directory(run.uid))
        evaluator = PairEvaluator(workspace, run.pair_set, spec, backend, self.payload.prompts, cache)
        while context.should_continue(len(answers)) and (batch := pairs[len(answers) :][: evaluator.batch_size]):
            try:
                evaluations = evaluator.evaluate_pairs(batch)
            except CallLimitError as error:
                raise InputError(str(error)) from None
            for pair, (outcome, details) in zip(batch, evaluations, strict=True):
                choice, failure = (None, outcome.reason) if isinstance(outcome, VlmFailure) else (outcome.choice, None)
                answers.append(VlmAnswer(pair, choice, failure, details))
            write_test_answers(workspace, run, answers)
        return len(answers) == len(pairs)
