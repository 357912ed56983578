"""GCNet's global-context block (Cao et al. 2019).

Letters: B images, C channels, H x W a map.
"""

from torch import Tensor, nn


class GlobalContext(nn.Module):
    """x + W2 relu(LayerNorm(W1 sum_j softmax(w . x)_j x_j)): one vector, added at every position.

    Args:
        ratio: the bottleneck's share of the channels.
    """

    def __init__(self, channels: int, ratio: float) -> None:
        super().__init__()
        narrow = max(int(channels * ratio), 1)
        # Softmax ignores a bias.
        self.attention = nn.Linear(channels, 1, bias=False)
        last = nn.Linear(narrow, channels)
        # LayerNorm takes each image alone, so no count of processes or batch size changes it.
        self.transform = nn.Sequential(
            nn.Linear(channels, narrow), nn.LayerNorm(narrow), nn.ReLU(), last
        )
        nn.init.kaiming_normal_(self.attention.weight)
        # From zero, so that a fresh block changes nothing.
        for weight in last.parameters():
            nn.init.zeros_(weight)

    def forward(self, x: Tensor) -> Tensor:
        """(B, C, H, W) -> (B, C, H, W)."""
        positions = x.flatten(2).transpose(1, 2)
        shares = self.attention(positions).float().softmax(dim=1).to(x.dtype)
        context = self.transform(shares.transpose(1, 2) @ positions)
        return x + context[:, 0, :, None, None]
