"""An image before and after denoising."""

from typing import Any

import numpy as np

from fastinfer.imaging.denoising import Denoised
from fastinfer.plot.figure import panels


def plot_denoised(result: Denoised, axes: Any = None) -> Any:
    """Draw before, after and the uncertainty; of a volume, the middle slice."""
    spread = _flat(result.uncertainty[..., None])[..., 0]
    aspect = min(max(spread.shape[0] / spread.shape[1], 0.3), 2)
    figure, (left, middle, right) = panels(3, axes, size=(4.0, 0.6 + 3.6 * aspect))
    before, after = (_channels_last(result, image) for image in (result.original, result.image))
    low, high = after.min(), after.max()
    style = {"aspect": "auto" if len(spread) == 1 else "equal"}
    for panel, pixels, title in ((left, before, "before"), (middle, after, "after")):
        shades = np.nan_to_num((pixels - low) / ((high - low) or 1)).clip(0, 1)
        panel.imshow(
            shades if shades.shape[2] == 3 else shades[..., 0], "gray", vmin=0, vmax=1, **style
        )
        panel.set_title(title)
    two_levels = "coupling" in result.parameters
    right.set_title("chance of being wrong" if two_levels else "standard deviation")
    figure.colorbar(right.imshow(spread, "magma", vmin=0, **style), ax=right, shrink=0.8)
    for panel in (left, middle, right):
        panel.set_axis_off()
    return figure


def _channels_last(result: Denoised, image: Any) -> Any:
    axis = result.channel_axis
    pixels = image[..., None] if axis is None else np.moveaxis(image, axis, -1)
    return _flat(pixels[..., :3]).astype(np.float64)


def _flat(pixels: Any) -> Any:
    """Return (rows, columns, channels)."""
    return pixels[len(pixels) // 2] if pixels.ndim == 4 else pixels.reshape(-1, *pixels.shape[-2:])
