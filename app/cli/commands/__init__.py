"""Command functions. They import services lazily, so that `--help` stays fast."""
