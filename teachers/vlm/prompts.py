"""Prompt templates and their validation. In a message, the prompt follows the clips."""

from collections.abc import Mapping
from string import Template

from pbrl.errors import InputError, make_unknown_name_error

DEFAULT_PROMPTS = {
    "describe": (
        "The task: $goal\n"
        "1. Describe what the first clip shows.\n"
        "2. Describe what the second clip shows.\n"
        "3. Say whether they differ in how well the task is done, and why."
    ),
    "decide": (
        "Two clips were compared on this task: $goal\n"
        "These are the notes:\n$notes\n\n"
        "Going by the notes, which clip does the task better? Say Neither if they do not differ or you are unsure. "
        "Answer with one word."
    ),
    "pair": "The task: $goal\nWhich clip does the task better? Answer with one word: First or Second.",
    "each": 'Does what you see match this description? "$goal" Answer Yes or No.',
}
MAX_PROMPT_CHARACTERS = 10_000


def check_prompts(prompts: Mapping[str, object]) -> None:
    """Raise `InputError` for an unknown prompt name, an invalid length or an invalid placeholder."""
    for name, text in prompts.items():
        if name not in DEFAULT_PROMPTS:
            raise make_unknown_name_error("prompt", name, DEFAULT_PROMPTS)
        if not isinstance(text, str) or not 0 < len(text.strip()) <= MAX_PROMPT_CHARACTERS:
            raise InputError(f"The {name} prompt must be text of 1 to {MAX_PROMPT_CHARACTERS:,} characters.")
        used, allowed = (Template(prompt).get_identifiers() for prompt in (text, DEFAULT_PROMPTS[name]))
        if unknown := [placeholder for placeholder in used if placeholder not in allowed]:
            raise InputError(f"The {name} prompt uses ${unknown[0]}; expected only ${' and $'.join(allowed)}.")
        if "notes" in allowed and "notes" not in used:
            raise InputError(f"The {name} prompt needs $notes: the model gets the description there, and no clip.")


def fill_prompt(prompt: str, **values: str) -> str:
    return Template(prompt).safe_substitute(values)
