import torch
from hypothesis import given
from hypothesis import strategies as st

from pbrl.nn.normalization import RunningMeanStd


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_running_mean_std_matches_batch_statistics(sizes):
    rows = torch.randn(sum(sizes), 2, generator=torch.Generator().manual_seed(0)) * 3 + 5
    normalizer = RunningMeanStd(2)
    for batch in rows.split(sizes):
        normalizer.update(batch)
    torch.testing.assert_close(
        (normalizer.variance, normalizer.mean), torch.var_mean(rows, 0, correction=0), atol=1e-4, rtol=1e-4
    )
