"""Finds photographs and brings each to one size and colour space."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

SIDE = 320
FEWEST = 2
# Decoding is slow and is not what the demo measures.
MOST = 64

SAMPLES = {
    "astronaut.png": "NASA",
    "brick.png": "CC0Textures",
    "camera.png": "Lav Varshney",
    "chelsea.png": "Stefan van der Walt",
    "coffee.png": "Rachel Michetti",
    "coins.png": "Brooklyn Museum",
    "hubble_deep_field.jpg": "NASA",
    "ihc.png": "the Center for Microscopy and Molecular Imaging",
    "retina.jpg": "Mikael Häggström",
    "rocket.jpg": "SpaceX",
}


class PhotoError(Exception):
    """A folder does not hold what the demo needs."""


@dataclass
class Album:
    photos: list[NDArray[np.uint8]] = field(default_factory=list)
    """RGB, with shape (3, SIDE, SIDE)."""
    skipped: list[tuple[Path, str]] = field(default_factory=list)
    """Files and folders, each with the reason."""
    truncated: bool = False
    """Whether files were left unopened because MOST was reached."""


def load_samples() -> Album:
    folder = Path(str(resources.files("skimage"))) / "data"
    album = Album()
    for name in SAMPLES:
        _add(album, folder / name)
    return album


def load_folder(folder: Path) -> Album:
    """Reads the folder and those under it in the order of their names, leaving out hidden ones."""
    if not os.path.isdir(folder):
        problem = "is not a folder" if os.path.exists(folder) else "does not exist"
        raise PhotoError(f"{str(folder)!r} {problem}; name a folder of photographs, or none")
    album = Album()
    for path in _files(folder, album):
        if len(album.photos) == MOST:
            album.truncated = True
            break
        _add(album, path)
    return album


def _files(folder: Path, album: Album) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        album.skipped.append((Path(error.filename), str(error.strerror)))

    for parent, folders, files in os.walk(folder, onerror=unreadable):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def _add(album: Album, path: Path) -> None:
    try:
        album.photos.append(decode(path))
    except UnidentifiedImageError:
        album.skipped.append((path, "not in an image format that Pillow reads"))
    except OSError as error:
        album.skipped.append((path, error.strerror or str(error)))
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file.
        album.skipped.append((path, str(error) or type(error).__name__))


def decode(path: Path) -> NDArray[np.uint8]:
    """The central square of a photograph, upright and in RGB."""
    if path.exists() and not path.is_file():
        raise OSError("not a regular file")  # Opening a FIFO would wait for ever.
    with warnings.catch_warnings(), Image.open(path) as file:
        warnings.simplefilter("ignore")
        file.draft("RGB", (SIDE, SIDE))
        image = ImageOps.fit(_to_rgb(ImageOps.exif_transpose(file)), (SIDE, SIDE))
    return np.ascontiguousarray(np.asarray(image).transpose(2, 0, 1))


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip deep grey at 255, which leaves a white picture.
        grey = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(0)
        image = Image.fromarray((grey * (255 / (grey.max() or 1))).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
