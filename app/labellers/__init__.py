"""Labelling by people: who a link identifies, what each person is shown, and what they submit."""
