"""SODet: a second network sees where the first found objects (thesis chapter 4).

    M = the per-pixel maximum of the first network's soft masks       (equation 4.8)
    K_a = I x M        K_b = [I, M]        K_c = [I, I x M]           (equations 4.1-4.3)

The first network is trained, then frozen; the second is trained on K(I, M).
"""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d
from torch import Tensor, nn

from priorseg.errors import UserError, require_choice

_EXTRA_CHANNELS = {"a": 0, "b": 1, "c": 3}


class SODet(nn.Module):
    """A meta-architecture around two others.

    An input dict may bring its own (H, W) "prior_map"; `first` computes the others.

    Args:
        first: a trained segmenter with `soft_masks(batched_inputs, min_score)`, which gives
            for each image an iterable of (n, H, W) probabilities, a few at a time.
        second: a model with Detectron2's `pixel_mean`, `pixel_std` and FPN `backbone`.
        fusion: "a", "b" or "c" (table 4.2).
        binary: threshold the map at 0.5 (table 4.1).
        min_score: detections below it are left out of the map.
        swap_channels: `first` takes the colours in the reverse of `second`'s order.
        first_scale: `first` sees the image at this share of its size, which is quicker.
    """

    def __init__(
        self,
        *,
        first: Any,
        second: Any,
        fusion: str = "b",
        binary: bool = False,
        min_score: float = 0.4,
        swap_channels: bool = False,
        first_scale: float = 1.0,
    ) -> None:
        super().__init__()
        require_choice("SODet's fusion", fusion, _EXTRA_CHANNELS)
        if not hasattr(first, "soft_masks"):
            raise UserError(f"SODet's step 1 must predict masks; {type(first).__name__} does not.")
        self.first, self.second = first.requires_grad_(False).eval(), second
        self.fusion, self.binary, self.min_score = fusion, binary, min_score
        if not 0 < first_scale <= 1:
            raise UserError(f"SODet's first_scale is {first_scale}, but must be a share up to 1.")
        self.swap_channels, self.first_scale = swap_channels, first_scale
        if _EXTRA_CHANNELS[fusion]:
            _widen_input(second, fusion)

    def train(self, mode: bool = True) -> "SODet":
        super().train(mode)
        self.first.eval()
        return self

    def forward(self, batched_inputs: list[dict[str, Any]]) -> Any:
        live = iter(self.prior_maps([x for x in batched_inputs if "prior_map" not in x]))
        maps = [x["prior_map"] if "prior_map" in x else next(live) for x in batched_inputs]
        pairs = zip(batched_inputs, maps, strict=True)
        return self.second([{**x, "image": self.fuse(x["image"], prior)} for x, prior in pairs])

    @torch.no_grad()
    def prior_maps(self, batched_inputs: list[dict[str, Any]]) -> list[Tensor]:
        """Each image's soft map M: (H, W), from 0 to 1."""
        if not batched_inputs:
            return []
        images = [x["image"].flip(0) if self.swap_channels else x["image"] for x in batched_inputs]
        seen = [self._shrunk(x) for x in images]
        found = self.first.soft_masks([{"image": image} for image in seen], self.min_score)
        maps = []
        for image, small, chunks in zip(images, seen, found, strict=True):
            prior = self.second.pixel_mean.new_zeros(small.shape[1:])
            for masks in chunks:
                prior = torch.maximum(prior, masks.amax(0))
            if small is not image:
                prior = F.interpolate(prior[None, None], image.shape[1:], mode="bilinear")[0, 0]
            maps.append(prior)
        return maps

    def _shrunk(self, image: Tensor) -> Tensor:
        if self.first_scale == 1:
            return image
        size = [(side * round(100 * self.first_scale) + 99) // 100 for side in image.shape[1:]]
        return F.interpolate(image[None].float(), size, mode="bilinear")[0]

    def fuse(self, image: Tensor, prior: Tensor) -> Tensor:
        """K(I, M) on raw pixels: (3, H, W) and (H, W) -> (3, 4 or 6, H, W)."""
        device = self.second.pixel_mean.device
        image, prior = image.to(device).float(), prior.to(device)[None]
        if self.binary:
            prior = (prior > 0.5).float()
        if self.fusion == "a":
            return image * prior
        return torch.cat([image, 255 * prior if self.fusion == "b" else image * prior])

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        # A file for one network, such as ImageNet weights, is the second network's start.
        if not any(key.startswith((f"{prefix}first.", f"{prefix}second.")) for key in state):
            for key in [key for key in state if key.startswith(prefix)]:
                state[f"{prefix}second.{key.removeprefix(prefix)}"] = state.pop(key)
            state.update(self.first.state_dict(prefix=f"{prefix}first."))
        super()._load_from_state_dict(state, prefix, *args)


class WidenedConv(Conv2d):
    """A stem convolution whose added input channels have a parameter of their own.

    The colour kernel keeps its name and shape, so ImageNet weights load into it, and it can stay
    frozen while the added channels learn.
    """

    def __init__(self, conv: Any, fusion: str) -> None:
        shape = (conv.in_channels, conv.out_channels, conv.kernel_size, conv.stride, conv.padding)
        super().__init__(*shape, **{x: getattr(conv, x, None) for x in ("norm", "activation")})
        self.weight, self.bias = conv.weight, conv.bias
        self.copies_colors = fusion == "c"
        self.extra_weight = nn.Parameter(conv.weight.detach()[:, : _EXTRA_CHANNELS[fusion]].clone())
        if not self.copies_colors:
            nn.init.kaiming_normal_(self.extra_weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        x = self._conv_forward(x, torch.cat([self.weight, self.extra_weight], dim=1), self.bias)
        for layer in (self.norm, self.activation):
            x = x if layer is None else layer(x)
        return x

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        if f"{prefix}weight" in state:
            start = state[f"{prefix}weight"] if self.copies_colors else self.extra_weight.detach()
            state.setdefault(f"{prefix}extra_weight", start)
        super()._load_from_state_dict(state, prefix, *args)


def _widen_input(model: Any, fusion: str) -> None:
    layers = model.backbone.bottom_up.named_modules()
    name, stem = next((name, x) for name, x in layers if isinstance(x, nn.Conv2d))
    if stem.in_channels != 3 or not (isinstance(stem, Conv2d) or type(stem) is nn.Conv2d):
        raise UserError(
            f"SODet cannot widen this backbone's first layer, {stem}. Choose another backbone, or "
            "model.fusion=a."
        )
    model.backbone.bottom_up.set_submodule(name, WidenedConv(stem, fusion))
    mean, std = model.pixel_mean, model.pixel_std
    if fusion == "b":
        # Mean 0 makes padding background; a colour's std makes 255 M span what a colour spans.
        mean, std = torch.zeros_like(mean[:1]), std.mean(0, keepdim=True)
    model.pixel_mean = torch.cat([model.pixel_mean, mean])
    model.pixel_std = torch.cat([model.pixel_std, std])
