"""`--set` options that make runs small."""


def build_set_options(**values):
    """Return `--set` arguments. `__` in a keyword stands for a dot."""
    return [word for name, value in values.items() for word in ("--set", f"{name.replace('__', '.')}={value}")]


FAST_OPTIONS = build_set_options(
    evaluation_episodes=1, final_episodes=1, switch_updates=2, reward__max_updates=2, vae__updates=2
)
