"""Statistics that are taken in one sweep."""

import pytest
import torch
import torch.nn.functional as F

from tests.pytorch.backend.compiled import DEVICES, compiled


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_batch_s_variance_survives_a_large_mean_and_an_outlier(layout, device):
    x = torch.randn(37, 10, 21, 19, generator=torch.Generator().manual_seed(0)) + 1000
    x[0, :5, 0, 0] = -3000
    x = x.to(device, memory_format=layout)

    def normalise(x, means, variances):
        return F.batch_norm(x, means, variances, training=True, momentum=1.0)

    own, exact = ([x.to(t), *torch.ones(2, 10, dtype=t, device=device)] for t in (x.dtype, torch.float64))
    own[1:] = [part.clone() for part in own[1:]]
    torch.testing.assert_close(compiled(normalise)(*own).double(), normalise(*exact), atol=1e-3, rtol=1e-4)
    torch.testing.assert_close([part.double() for part in own[1:]], exact[1:], atol=0, rtol=1e-4)
