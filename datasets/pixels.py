"""An image file's pixels, at the depth that the file has."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ftrain.datasets import disk, layout, lazy, scaling
from ftrain.datasets.lazy import Samples, check_size
from ftrain.errors import FtrainError
from ftrain.ir.window import Shape

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_MODES = {1: "L", 3: "RGB"}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)[:, None, None]  # ITU-R 601, as Pillow has it
_LOW_BYTES = {"16B": "16L", "16L": "16B", "16N": "16B"}


class Picture:
    """One image, upright, with any transparency laid on white."""

    def __init__(self, file: Path | bytes) -> None:
        self._image, raw_mode = _open(file)
        self._deep: np.ndarray | None = None  # float32, by channel, row and column
        self.storage = scaling.FILES_8
        self.size = self._image.height, self._image.width
        if self._image.mode.startswith(("I", "F")):
            self.storage = scaling.FILES_FLOAT if self._image.mode == "F" else scaling.FILES_16
            self._deep = np.asarray(self._image, np.float32)[None]
            if not np.isfinite(self._deep).all():
                raise FtrainError("it has pixels that are NaN or infinite")
        elif raw_mode in ("RGB;16B", "RGB;16L", "RGB;16N"):
            # Pillow keeps the high byte of 16-bit colour. In the other byte order, it is the low.
            low = _open(file, f"RGB;{_LOW_BYTES[raw_mode[-3:]]}")[0]
            deep = np.asarray(self._image, np.float32) * 256 + np.asarray(low)
            self.storage, self._deep = scaling.FILES_16, deep.transpose(2, 0, 1)

    @property
    def channels(self) -> int:
        return 1 if Image.getmodebase(self._image.mode) == "L" else 3

    def pixels(self, shape: Shape) -> np.ndarray:
        """Scaled to `shape`: uint8 for an 8-bit file, or else float32 in the file's own unit."""
        channels, rows, columns = shape
        if channels not in _MODES:
            raise FtrainError(f"the model takes {channels} channels; images have 1 or 3")
        if self._deep is not None:
            whole = self.storage == scaling.FILES_16
            planes = with_channels(self._deep[None], channels)[0]
            return np.stack([_resized(plane, (rows, columns), whole) for plane in planes])
        image = self._image
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert(_MODES[channels]).resize((columns, rows), Image.Resampling.BILINEAR)
        return np.asarray(image).reshape(rows, columns, channels).transpose(2, 0, 1)

    def numbers(self, size: tuple[int, int]) -> np.ndarray:
        """As a mask of this size: each pixel's place in the palette, or its level of grey."""
        if self._image.format == "JPEG":
            raise FtrainError("JPEG changes the class numbers in a mask; save masks as PNG")
        values = np.atleast_3d(np.asarray(self._image))
        if values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any():
            raise FtrainError(
                "a mask holds class numbers, not colours; save it grey or with a palette"
            )
        values = values[None, ..., 0].astype(np.uint8 if values.dtype == bool else values.dtype)
        return resized_targets(values, self.size, size)[0]


def with_channels(x: np.ndarray, channels: int) -> np.ndarray:
    """Grey images as RGB, or RGB as grey."""
    if x.shape[1] == channels:
        return x
    if channels == 3:
        return x.repeat(3, axis=1)
    grey = sum(x[:, index : index + 1] * weight for index, weight in enumerate(_LUMA))
    return (np.rint(grey) if x.dtype == np.uint8 else np.asarray(grey)).astype(x.dtype)


def resized_array(x: Samples, size: tuple[int, int], whole: bool) -> Samples:
    """An array of images with `size` rows and columns, and with its axes in the same order."""
    order, shape = layout.guess(x.shape[1:])
    if shape[1:] == size:
        return x
    check_size(shape[0] * size[0] * size[1] * x.dtype.itemsize)

    def resized(some: np.ndarray) -> np.ndarray:
        planes = order.arrange(some, shape).reshape(-1, *shape[1:])
        scaled = np.stack([_resized(plane, size, whole) for plane in planes])
        scaled = scaled if x.ndim == 3 else scaled.reshape(len(some), shape[0], *size)
        return scaled.transpose(0, 2, 3, 1) if order.channels_last else scaled

    return disk.stored(lazy.mapped(lazy.of(x), resized), 16)


def resized_targets(y: np.ndarray, own: tuple[int, ...], size: tuple[int, int]) -> np.ndarray:
    """Labels for each pixel of images of the size `own`, for those images at `size`.

    Each pixel takes the nearest one's label, since a mean of two classes is neither.
    """
    first = next((axis for axis in (y.ndim - 2, 1) if y.shape[axis : axis + 2] == own), None)
    for axis, (old, new) in enumerate(zip(own, size, strict=True), first) if first else ():
        y = y.take((2 * np.arange(new) + 1) * old // (2 * new), axis)
    return y


def _resized(plane: np.ndarray, size: tuple[int, int], whole: bool) -> np.ndarray:
    image = Image.fromarray(np.ascontiguousarray(plane))
    scaled = np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))
    return np.rint(scaled) if whole and plane.dtype != np.uint8 else scaled


def _open(file: Path | bytes, raw_mode: str = "") -> tuple[Image.Image, str]:
    """The image and how its file packs a pixel. `raw_mode` unpacks it another way."""
    try:
        image = Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=_FORMATS)
    except Image.UnidentifiedImageError:
        raise FtrainError("it is damaged, or is no image") from None
    except Image.DecompressionBombError as error:
        raise FtrainError(str(error)) from None
    with image:
        own = ""
        for index, tile in enumerate(image.tile if image.format in ("PNG", "TIFF") else ()):
            own, *rest = (tile.args,) if isinstance(tile.args, str) else tile.args or ("",)
            if raw_mode:
                image.tile[index] = tile._replace(args=(raw_mode, *rest))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    return image, own
