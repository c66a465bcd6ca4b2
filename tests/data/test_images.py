"""Images as people have them give the same pixels as clean ones."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from metamix_zoo import ZooError
from metamix_zoo.data.images import read_image

GREY = np.add.outer(np.arange(24) * 4, np.arange(40) * 4).astype(np.uint8)
COLOUR = np.stack([GREY, GREY[::-1], 255 - GREY], 2)


def as_rgb(pixels):
    return np.broadcast_to(pixels.reshape(24, 40, -1), (24, 40, 3)).transpose(2, 0, 1).astype(int)


@pytest.mark.parametrize(
    ("name", "image", "options", "expected", "tolerance"),
    [
        ("a.png", Image.fromarray(GREY), {}, GREY, 0),
        ("a.png", Image.fromarray(GREY).convert("LA"), {}, GREY, 0),
        ("a.png", Image.fromarray(GREY.astype(np.uint16) * 257), {}, GREY, 0),
        ("a.tif", Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")), {}, GREY, 0),
        ("a.tif", Image.fromarray((GREY / 255).astype(np.float32)), {}, GREY, 0),
        ("a.png", Image.fromarray(COLOUR).convert("RGBA"), {}, COLOUR, 0),
        ("a.gif", Image.fromarray(GREY).convert("P"), {}, GREY, 0),
        ("a.tif", Image.fromarray(COLOUR).convert("CMYK"), {}, COLOUR, 0),
        ("a.jpg", Image.fromarray(COLOUR).convert("CMYK"), {"quality": 100}, COLOUR, 3),
        ("a.WEBP", Image.fromarray(COLOUR), {"lossless": True}, COLOUR, 0),
        ("really a png.JPG", Image.fromarray(COLOUR), {"format": "PNG"}, COLOUR, 0),
    ],
)
def test_modes_and_formats(tmp_path, name, image, options, expected, tolerance):
    image.save(tmp_path / name, **options)
    assert np.abs(read_image(tmp_path / name) - as_rgb(expected)).max() <= tolerance


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_undone(tmp_path, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(COLOUR, turns)).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(read_image(tmp_path / "a.png"), as_rgb(COLOUR))


def test_what_is_transparent_is_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 99, 9, 0)).save(tmp_path / "a.png")
    Image.new("P", (2, 2), 0).save(tmp_path / "b.png", transparency=0)
    assert all((read_image(tmp_path / name) == 255).all() for name in ("a.png", "b.png"))


def test_a_large_jpeg_gives_what_its_full_decode_does(tmp_path):
    Image.fromarray(COLOUR).resize((2003, 1201), Image.BICUBIC).save(tmp_path / "a.jpg")
    full = np.asarray(Image.open(tmp_path / "a.jpg").resize((32, 32), Image.BILINEAR))
    assert (
        np.abs(read_image(tmp_path / "a.jpg", 32) - full.transpose(2, 0, 1).astype(int)).max() <= 2
    )


@pytest.mark.parametrize("kept", [0, 20, 60])
def test_a_truncated_file_is_named(tmp_path, kept):
    path = tmp_path / "cut.png"
    Image.fromarray(COLOUR).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ZooError, match=r"cannot read .*cut\.png"):
        read_image(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [23_000, 90_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    path = tmp_path / "huge.png"
    Image.new("L", (1, 1)).save(path)
    png = bytearray(path.read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    path.write_bytes(png)
    with pytest.raises(ZooError, match="more than 500,000,000 pixels"):
        read_image(path, 32)
