"""Sampling candidate pairs from a run's recent episodes, without self-pairs or repeats."""

from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np

from pbrl.episodes import Segment, SegmentKey, sample_segments

MIN_SEGMENTS_PER_EPISODE = 10
"""The window grows beyond `recent_episodes` until it holds this many times as many distinct segments."""
MAX_SAMPLING_ATTEMPTS, MIN_RETRY_DRAW_COUNT = 4, 100


class CandidateSampler:
    """Holds a sliding window of recent episodes and the keys of all queried pairs."""

    def __init__(
        self, segment_steps: int, recent_episodes: int, queried_pairs: Iterable[tuple[SegmentKey, SegmentKey]]
    ) -> None:
        self.segment_steps, self._recent_episodes = segment_steps, recent_episodes
        self.episodes: deque[Segment] = deque()
        self._segment_count = 0
        self._queried_pairs = {frozenset(pair) for pair in queried_pairs}

    def add_episode(self, episode: Segment) -> None:
        """Add a finished episode, and drop the oldest ones that are no longer needed."""
        self.episodes.append(episode.pad_ending(self.segment_steps))
        self._segment_count += self._count_segments(self.episodes[-1])
        while len(self.episodes) > self._recent_episodes:
            remaining = self._segment_count - self._count_segments(self.episodes[0])
            if remaining < MIN_SEGMENTS_PER_EPISODE * self._recent_episodes:
                break
            self.episodes.popleft()
            self._segment_count = remaining

    def sample_pairs(
        self, episodes: Sequence[Segment], count: int, rng: np.random.Generator
    ) -> tuple[list[Segment], list[Segment]]:
        """Return the first and second segments of `count` new pairs, or of fewer if `episodes` have too few."""
        sampled: dict[frozenset[SegmentKey], tuple[Segment, Segment]] = {}
        for attempt in range(MAX_SAMPLING_ATTEMPTS):
            draw_count = max(count - len(sampled), MIN_RETRY_DRAW_COUNT) if attempt else count
            batches = [sample_segments(episodes, draw_count, self.segment_steps, rng) for _ in range(2)]
            for first, second in zip(*batches, strict=True):
                key = _get_pair_key(first, second)
                if len(key) == 2 and key not in self._queried_pairs and len(sampled) < count:
                    sampled.setdefault(key, (first, second))
            if len(sampled) == count:
                break
        return [first for first, _ in sampled.values()], [second for _, second in sampled.values()]

    def mark_queried(self, first: Sequence[Segment], second: Sequence[Segment]) -> None:
        """Exclude these pairs from later samples."""
        self._queried_pairs.update(map(_get_pair_key, first, second))

    def _count_segments(self, episode: Segment) -> int:
        return len(episode) - self.segment_steps + 1


def _get_pair_key(first: Segment, second: Segment) -> frozenset[SegmentKey]:
    return frozenset([(first.episode, first.start), (second.episode, second.start)])
