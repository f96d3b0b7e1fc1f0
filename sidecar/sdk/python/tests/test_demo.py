"""The demo, run as a user runs it, and the photographs that it must cope with."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image

from memlane.demo import driver, model, photos, routes

DEMO = [sys.executable, "-m", "memlane", "demo"]
SMALL = ["--batches", "5", "--crops", "8"]
RED, BLUE = (255, 0, 0), (0, 0, 255)


def demo(*arguments):
    return subprocess.run([*DEMO, *arguments], capture_output=True, text=True, check=False)


def colour(photo, row, column):
    return pytest.approx(photo[:, row, column].tolist(), abs=8)


def test_every_route_agrees_on_the_samples():
    result = demo(*SMALL)
    assert result.returncode == 0, result.stderr
    for name in routes.ROUTES:
        assert f"\n{name}  " in result.stdout
        assert name in result.stderr
    assert "same answers, bit for bit, for all 40 crops" in result.stdout
    assert "NASA" in result.stdout


def test_a_folder_is_used_and_its_bad_files_are_named(tmp_path):
    (tmp_path / "holiday").mkdir()
    Image.new("RGB", (400, 300), RED).save(tmp_path / "red.jpg")
    Image.new("RGB", (1, 1), BLUE).save(tmp_path / "holiday" / "blue.png")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "red.jpg").read_bytes()[:900])
    (tmp_path / "\x1b[2Jnotes.txt").write_text("not a picture")
    (tmp_path / "gone.jpg").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.jpg")

    result = demo(str(tmp_path), *SMALL)
    assert result.returncode == 0, result.stderr
    assert "Using 2 photographs" in result.stdout
    assert "100.0%" in result.stdout
    for line in (
        "cut.jpg': image file is truncated",
        "\\x1b[2Jnotes.txt': not in an image format",
        "gone.jpg': No such file",
        "pipe.jpg': not a regular file",
    ):
        assert line in result.stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "does not exist"), ("one.png", "is not a folder"), (".", "at least 2 photographs")],
)
def test_an_unusable_folder_is_refused_with_the_reason(tmp_path, name, message):
    Image.new("RGB", (50, 50)).save(tmp_path / "one.png")
    result = demo(str(tmp_path / name))
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_ctrl_c_ends_it_quietly_and_leaves_nothing(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("t")
    with subprocess.Popen(
        [*DEMO, "--batches", "200", "--crops", "8"],
        env=os.environ | {"TMPDIR": str(scratch)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        process.stderr.readline()
        process.send_signal(signal.SIGINT)
        # Children share this pipe, so it ends only when they all have.
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert not list(scratch.iterdir())


def test_differing_answers_fail_and_name_the_route(capsys):
    def outcome(distance):
        return driver.Outcome(np.array([[0, distance]]), 1, [1], 1, 1)

    assert driver.compare({"local": outcome(1), "same": outcome(1), "odd": outcome(2)}, 1) == 1
    assert "for 'odd'." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.jpg", Image.new("L", (90, 60), 100), [100, 100, 100]),
        ("cmyk.jpg", Image.new("CMYK", (90, 60), (0, 255, 255, 0)), list(RED)),
        ("palette.gif", Image.new("RGB", (90, 60), BLUE).quantize(), list(BLUE)),
        ("clear.png", Image.new("RGBA", (90, 60), (*RED, 0)), [255, 255, 255]),
        ("deep.png", Image.fromarray(np.tile(np.uint16([[20000], [40000]]), 2)), [127, 127, 127]),
    ],
)
def test_other_colour_spaces_become_rgb(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    photo = photos.decode(tmp_path / name)
    assert photo.shape == (3, photos.SIDE, photos.SIDE)
    assert colour(photo, photos.SIDE // 4, 0) == expected


def test_a_rotated_photograph_is_turned_upright(tmp_path):
    image = Image.new("RGB", (200, 200), BLUE)
    image.paste(RED, (0, 0, 100, 200))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Its left edge is the top.
    image.save(tmp_path / "turned.jpg", exif=exif)
    photo = photos.decode(tmp_path / "turned.jpg")
    assert colour(photo, 10, -10) == list(RED)
    assert colour(photo, -10, 10) == list(BLUE)


def test_a_large_folder_is_cut_short(tmp_path):
    for index in range(photos.MOST + 1):
        Image.new("L", (8, 8), index).save(tmp_path / f"{index}.png")
    album = photos.load_folder(tmp_path)
    assert (len(album.photos), album.truncated) == (photos.MOST, True)


def test_the_model_recognises_crops_that_it_has_not_seen():
    samples = np.stack(photos.load_samples().photos)
    assert len(samples) == len(photos.SAMPLES)
    batch = np.empty((100, *model.CROP_SHAPE), np.float32)
    sources = model.preprocess(samples, 0, batch)
    assert (model.Model(samples)(batch)[:, 0] == sources).mean() > 0.9
