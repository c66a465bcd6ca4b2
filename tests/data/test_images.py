"""Images as people have them give the same pixels as clean ones."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin
from pillow_heif import from_pillow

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
        ("a.pgm", Image.fromarray(GREY.astype(np.uint16) * 257), {}, GREY, 0),
        ("a.mpo", Image.fromarray(COLOUR), {"quality": 100, "subsampling": 0}, COLOUR, 3),
        ("a.png", Image.fromarray(COLOUR), {"exif": b"Exif\0\0damaged!"}, COLOUR, 0),
        ("a.png", Image.fromarray(COLOUR), {"icc_profile": b"damaged"}, COLOUR, 0),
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


def encoded(pixels, kind, **options):
    file = io.BytesIO()
    (Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels).save(
        file, kind, **options
    )
    return file.getvalue()


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def display_p3():
    """sRGB's profile with P3's primaries, adapted to D50."""
    profile = bytearray(SRGB)
    primaries = {
        b"rXYZ": (0.51512, 0.24120, -0.00105),
        b"gXYZ": (0.29198, 0.69225, 0.04189),
        b"bXYZ": (0.15710, 0.06657, 0.78407),
    }
    for tag, primary in primaries.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(v * 65536) for v in primary))
    return bytes(profile)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP", "HEIF"])
@pytest.mark.parametrize("size", [None, 8])
def test_display_p3_is_converted_to_srgb(kind, size):
    stored = np.array([190, 90, 60])
    linear = ((stored / 255 + 0.055) / 1.055) ** 2.4
    to_srgb = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])
    shown = 255 * (1.055 * (to_srgb @ linear) ** (1 / 2.4) - 0.055)
    image, file = Image.new("RGB", (64, 64), tuple(stored)), io.BytesIO()
    if kind == "HEIF":
        from_pillow(image).save(file, icc_profile=display_p3(), quality=95)
    else:
        image.save(file, kind, icc_profile=display_p3())
    assert read_image(file.getvalue(), size)[:, 4, 4] == pytest.approx(shown, abs=3)
    assert read_image(file.getvalue(), as_stored=True)[:, 4, 4] == pytest.approx(stored, abs=2)


@pytest.mark.parametrize("pixels", [GREY, COLOUR])
def test_an_srgb_tag_changes_no_pixel(pixels):
    assert np.array_equal(read_image(encoded(pixels, "PNG", icc_profile=SRGB)), as_rgb(pixels))


def test_a_rotated_heic_is_turned_once():
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    heif = from_pillow(Image.fromarray(np.rot90(COLOUR)))
    heif.save(file, exif=exif.tobytes(), quality=-1, chroma=444)
    assert np.abs(read_image(file.getvalue()) - as_rgb(COLOUR)).max() <= 3


def test_a_mistyped_exif_tag_does_not_stop_the_rotation():
    entries = struct.pack("<HHI4s", 274, 3, 1, b"\6") + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    plain, tagged = (read_image(encoded(COLOUR, "JPEG", exif=e)) for e in (b"", exif))
    assert np.array_equal(tagged, np.rot90(plain, -1, (1, 2)))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}])
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_pixels(options):
    noise = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    whole = encoded(noise, "JPEG", **options)
    assert np.array_equal(read_image(whole[:-2]), read_image(whole))
    for share in (0.3, 0.6, 0.9):
        with pytest.raises(ZooError, match="cannot read cut"):
            read_image(whole[: int(share * len(whole))], name="cut")


def test_a_png_may_have_long_metadata():
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "<li>0123456789abcdef</li>" * 60_000, zip=True)
    assert np.array_equal(read_image(encoded(COLOUR, "PNG", pnginfo=text)), as_rgb(COLOUR))


def tiff(data, bits, *, photometric=1, more=()):
    """One uncompressed strip, of the size of GREY."""
    tags = {256: 40, 257: 24, 258: bits, 259: 1, 262: photometric, 273: 8, 278: 24, 279: len(data)}
    tags = sorted((tags | dict(more)).items())
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags)
    head = b"II*\0" + struct.pack("<I", 8 + len(data))
    return head + data + struct.pack("<H", len(tags)) + entries + bytes(4)


TWELVE = GREY.astype("<u2") * 16
PACKED = int("".join(f"{value:012b}" for value in TWELVE.flat), 2).to_bytes(GREY.size * 3 // 2)


@pytest.mark.parametrize(
    "file",
    [
        tiff(PACKED, 12),
        tiff(TWELVE.tobytes(), 16, more={281: 4095}),
        tiff((65535 - TWELVE * 16).tobytes(), 16, photometric=0),
        tiff((255 - GREY).tobytes(), 8, photometric=0),
        b"P5 40 24 4095\n" + TWELVE.astype(">u2").tobytes(),
    ],
    ids=["12 bits", "stated maximum", "white is zero", "white is zero in 8 bits", "PGM"],
)
def test_a_range_that_the_file_states_is_used(file):
    assert np.abs(read_image(file) - as_rgb(GREY)).max() <= 1


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (encoded(TWELVE, "PNG"), "12 bits"),
        (encoded(TWELVE, "TIFF"), "12 bits"),
        (tiff(TWELVE.repeat(3).tobytes(), 16, photometric=2, more={277: 3}), "12 bits"),
        (encoded(np.where(GREY == 0, np.nan, GREY / 255).astype("f4"), "TIFF"), "NaN"),
        (encoded(np.where(GREY == 0, 1.01, GREY / 255).astype("f4"), "TIFF"), "outside 0 to 1"),
        (encoded(GREY.astype(np.int32), "TIFF"), "32-bit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_range_that_it_does_not_state_is_refused(file, cause):
    with pytest.raises(ZooError, match=f"cannot read deep: .*{cause}.*range"):
        read_image(file, name="deep")
