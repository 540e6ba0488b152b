import numpy as np

from pbrl.pairs import Pairs
from teachers.registry import TEACHER_TYPES, TeacherType, list_form_teachers
from teachers.simulated.base import SimulatedLabels, SimulatedTeacher
from teachers.simulated.factory import make_simulated_teacher
from teachers.spec import parse_teacher


class FirstBiasedTeacher(SimulatedTeacher):
    """Adds the spec's value to the first segment's return. The class is its own `TeacherFactory`."""

    def __init__(self, spec, context):
        self._bias = spec.value

    def label_pairs(self, pairs):
        return SimulatedLabels(np.where(pairs.return_first + self._bias > pairs.return_second, "first", "second"))


def test_one_registry_entry_adds_a_simulated_teacher(monkeypatch):
    monkeypatch.setitem(TEACHER_TYPES, "first-biased", TeacherType(f"{__name__}:FirstBiasedTeacher", "bias", maximum=5))
    spec = parse_teacher("first_biased:2.0")
    assert (spec.name, spec.is_async) == ("first-biased:2", False)
    assert "first-biased" in list_form_teachers()

    pairs = Pairs(np.arange(2), np.zeros(2), np.array([1.0, 3.0]), {}, np.full(2, np.nan), lambda: ((), ()))
    teacher = make_simulated_teacher(spec, None, np.random.default_rng(0))
    assert teacher.label_pairs(pairs).choices.tolist() == ["first", "second"]
