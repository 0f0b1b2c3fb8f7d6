"""Finds and reads photos. Pillow reads every one, so that all commands see the same pixels."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
import pillow_avif  # noqa: F401 (conda-forge's Pillow is built without AVIF)
from PIL import ExifTags, ImageCms, ImageOps

from psg_blip.utils.errors import PsgError

MAX_PIXELS = 120_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
READABLE_SUFFIXES = ".jpg .jpeg .jpe .jfif .png .webp .tif .tiff .bmp .gif .avif .ppm .pgm .jp2"
# These are photos too. They are not skipped in silence; each gets an error.
UNREADABLE_SUFFIXES = ".heic .heif .hif .jxl .dng .cr2 .cr3 .nef .arw .raf .orf .rw2"
PHOTO_SUFFIXES = {*READABLE_SUFFIXES.split(), *UNREADABLE_SUFFIXES.split()}
# What Pillow's decoders raise on a damaged file.
DECODING_ERRORS = (OSError, ValueError, SyntaxError, RuntimeError, TypeError, EOFError)
# For Pillow's grey and CMYK modes, the mode that their colour profiles apply to. Others use RGB.
PROFILE_MODES = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}


class FolderContent(NamedTuple):
    """The photos in a folder, and what was left out: other files, and whatever is hidden."""

    photos: list[Path]
    left_out: list[Path]


def find_photos(folder: Path) -> FolderContent:
    """Search a folder and all its subfolders. Links are followed, but each folder counts once."""
    photos = []
    left_out: list[Path] = []
    visited = set()
    for parent, subfolders, names in folder.walk(on_error=_refuse_folder, follow_symlinks=True):
        if parent.resolve() in visited:
            subfolders.clear()
            continue
        visited.add(parent.resolve())

        left_out.extend(parent / name for name in subfolders if _is_hidden(name))
        subfolders[:] = [name for name in subfolders if not _is_hidden(name)]
        # Real folders come before links, so that a photo is found by its real path if possible.
        subfolders.sort(key=lambda name: ((parent / name).is_symlink(), name))

        for name in names:
            if Path(name).suffix.lower() in PHOTO_SUFFIXES and not _is_hidden(name):
                photos.append(parent / name)
            else:
                left_out.append(parent / name)
    return FolderContent(sorted(photos), sorted(left_out))


def _is_hidden(name: str) -> bool:
    return name.startswith(".")


def _refuse_folder(error: OSError) -> None:
    raise PsgError(f"cannot list {error.filename}: {error.strerror}")


def _check_size(width: int, height: int, name: object) -> None:
    if width * height > MAX_PIXELS:
        raise PsgError(
            f"{name} is {width}×{height}, over the limit of {MAX_PIXELS // 10**6} megapixels"
        )


@contextmanager
def open_image(path: str | Path) -> Iterator[PIL.Image.Image]:
    """Open an image whose size is within the limit, without decoding its pixels yet.

    An error in decoding, within the `with` block too, becomes a PsgError that names the file.
    """
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise PsgError(f"cannot read {path}: no such file")
    try:
        with PIL.Image.open(path, formats=FORMATS) as image:
            _check_size(*image.size, path)
            yield image
    except PIL.Image.DecompressionBombError:
        raise PsgError(f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except PermissionError as error:
        raise PsgError(f"cannot read {path}: {error.strerror}") from None
    except DECODING_ERRORS:
        if Path(path).suffix.lower() in UNREADABLE_SUFFIXES.split():
            raise PsgError(f"cannot read {path}: convert this format to JPEG first") from None
        raise PsgError(
            f"cannot read {path}: not an image in a known format, or cut short"
        ) from None


def read_photo(path: str | Path) -> np.ndarray:
    """(H, W, 3) uint8 sRGB, turned upright as its EXIF tag says."""
    with open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return _srgb_pixels(image, path)


def orientation_of(path: str | Path) -> int:
    """The photo's EXIF orientation. It is 1 if the pixels are stored upright."""
    with open_image(path) as image:
        return image_orientation(image)


def image_orientation(image: PIL.Image.Image) -> int:
    """The EXIF orientation of an open image. It is 1 if the tag is missing or not valid."""
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    if orientation is None or orientation not in range(1, 9):
        return 1
    return int(orientation)


def page_count(path: str | Path) -> int:
    """The pages or frames in the file. A JPEG's further images are only previews and depth maps."""
    with open_image(path) as image:
        return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def as_photo(image: str | Path | PIL.Image.Image | np.ndarray) -> np.ndarray:
    """Convert any kind of input that `Predictor` takes.

    Args:
        image: a path, a PIL image, or an (H, W, 3) uint8 RGB array.

    Returns:
        (H, W, 3) uint8 sRGB, upright.
    """
    if isinstance(image, str | os.PathLike):
        return read_photo(image)
    if isinstance(image, PIL.Image.Image):
        _check_size(*image.size, "the image")
        try:
            image = _srgb_pixels(ImageOps.exif_transpose(image), "the image")
        except (OSError, ValueError, SyntaxError) as error:
            raise PsgError(f"cannot read the image: {error}") from None
    if not isinstance(image, np.ndarray):
        raise PsgError(
            f"an image must be a path, a PIL image or an array, not a {type(image).__name__}"
        )
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        raise PsgError(
            f"an image array must be (height, width, 3) uint8 RGB, not {image.shape} {image.dtype}"
        )
    _check_size(image.shape[1], image.shape[0], "the image")
    return image


def _srgb_pixels(image: PIL.Image.Image, name: object) -> np.ndarray:
    """Drop any transparency, and apply the colour profile."""
    profile = image.info.get("icc_profile")
    if image.mode == "F" or image.mode.startswith("I"):
        image = _to_eight_bits(image, name)

    mode = PROFILE_MODES.get(image.mode, "RGB")
    if image.mode == "P":
        image = image.convert("RGBA")  # Pillow warns if transparency is dropped directly
    if image.mode != mode:
        image = image.convert(mode)
    if profile and (transform := _to_srgb(profile, mode)):
        image = transform.apply(image)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _to_eight_bits(image: PIL.Image.Image, name: object) -> PIL.Image.Image:
    """Scale a grey image of 16 bits. Pillow's conversion would clip it to white."""
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() >= 2**16:
        raise PsgError(f"{name} has 32 bits a pixel, of no known range; save it with 8 or 16")
    return PIL.Image.fromarray((values >> 8).astype(np.uint8))


@lru_cache(maxsize=8)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that cannot apply, which viewers ignore too."""
    with suppress(OSError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not (source.profile.profile_description or "").startswith("sRGB"):
            srgb = ImageCms.createProfile("sRGB")
            # Without its cache, a transform may serve several threads.
            return ImageCms.buildTransform(source, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    return None
