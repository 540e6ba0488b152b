"""Finding segments that share steps, by their content."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from pbrl.arrays import Booleans, Floats, Integers
from pbrl.episodes import Segment


class OverlapIndex:
    """Two windows of one trajectory overlap exactly if one contains the other's first step.

    A step is an observation with its action. In a discrete task, unrelated segments share steps too. So a step
    that starts segments with different contents is ignored within segments whose episode is known.
    """

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._episodes = [segment.episode for segment in segments]
        keys: dict[bytes, int] = {}
        contents: dict[int, set[int]] = {}
        first_keys = []
        for steps in map(_stack_steps, segments):
            first_keys.append(key := keys.setdefault(steps[0].tobytes(), len(keys)))
            contents.setdefault(key, set()).add(hash(steps.tobytes()))
        occurrences = [
            (index, step_key)
            for index, segment in enumerate(segments)
            for step_key in {keys.get(step.tobytes()) for step in _stack_steps(segment)}
            if step_key is not None and not (segment.episode and len(contents[step_key]) > 1)
        ]
        self._first_keys = np.array(first_keys, np.int64)
        # Segment `_containers[i]` contains the first step whose key is `_contained_keys[i]`.
        self._containers, self._contained_keys = np.array(occurrences, np.int64).reshape(-1, 2).T

    def find_overlapping(self, indices: Integers) -> Booleans:
        """Return a mask of the segments that share a step with any of the segments at `indices`."""
        is_overlapping = np.isin(self._first_keys, self._contained_keys[np.isin(self._containers, indices)])
        is_overlapping[self._containers[np.isin(self._contained_keys, self._first_keys[indices])]] = True
        return is_overlapping

    def find_groups(self) -> Integers:
        """Return a group number for each segment. Segments linked by overlaps or by a known episode share one."""
        return connected_components(self._build_graph(), directed=False)[1][: len(self._first_keys)]

    def sort_group_by_distance(self, index: int) -> Integers:
        """Return the indices of the segments in the group of segment `index`, in breadth-first order."""
        nodes = breadth_first_order(self._build_graph(), index, directed=False, return_predecessors=False)
        return np.asarray(nodes[nodes < len(self._first_keys)], np.int64)

    def _build_graph(self) -> coo_array:
        segment_count = len(self._first_keys)
        first_indices: dict[str, int] = {}
        episode_nodes = [
            first_indices.setdefault(episode, index) if episode else index
            for index, episode in enumerate(self._episodes)
        ]
        # Nodes below `segment_count` are segments, and the rest are first steps.
        sources = np.concatenate([self._containers, np.arange(segment_count), np.arange(segment_count)])
        targets = np.concatenate(
            [segment_count + self._contained_keys, segment_count + self._first_keys, episode_nodes]
        )
        return coo_array((np.ones(len(sources)), (sources, targets)), shape=(2 * segment_count, 2 * segment_count))


def _stack_steps(segment: Segment) -> Floats:
    return np.hstack([segment.observations, segment.actions], dtype=np.float32)
