"""From an image file, as people have them, to the upright 8-bit sRGB that a viewer shows."""

import io
import struct
import warnings
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, PngImagePlugin

from metamix_zoo.errors import ZooError

# Above any camera: the largest pixel-shift composites have about 400 million pixels.
PIXEL_LIMIT = 500_000_000
_METADATA_LIMIT = 1 << 28
_TAGS = ExifTags.Base
# ImageOps.exif_transpose also writes the tags back, which fails if any has the wrong type.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"


def read_image(
    source: Path | bytes, size: int | None = None, name: str = "", *, as_stored: bool = False
) -> np.ndarray:
    """3 x H x W uint8; with `size`, squeezed to a square of that side.

    `as_stored` ignores colour profiles, as the field does for its benchmarks. The fingerprints of
    stored runs depend on the exact pixels that it gives.
    """
    name = name or str(source)
    _prepare_pillow()
    try:
        pixels = _decode(source, size, as_stored)
    except Image.DecompressionBombError as error:
        raise ZooError(f"{name} has more than {PIXEL_LIMIT:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise ZooError(f"cannot read {name}: it is damaged, or not an image") from error
    except Exception as error:  # each of Pillow's decoders has errors of its own
        reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise ZooError(f"cannot read {name}: {reason}") from error
    return pixels.transpose(2, 0, 1)


@cache
def _prepare_pillow() -> None:
    """Its limits are for the whole process, and below what phones and editors now write."""
    from pillow_heif import register_heif_opener

    register_heif_opener()
    if Image.MAX_IMAGE_PIXELS and Image.MAX_IMAGE_PIXELS < PIXEL_LIMIT:
        Image.MAX_IMAGE_PIXELS = PIXEL_LIMIT
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = _METADATA_LIMIT
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # about odd EXIF tags


def _decode(source: Path | bytes, size: int | None, as_stored: bool) -> np.ndarray:
    try:
        return _pixels(source, size, as_stored)
    except OSError as error:
        if "truncated" not in str(error):
            raise
        content = source if isinstance(source, bytes) else source.read_bytes()
        if content.startswith(_JPEG_START):
            # If only the end marker is missing, no pixel depends on what is put before it.
            ends = _JPEG_END, bytes(range(254, 0, -1)) + _JPEG_END
            ended, padded = (_pixels(content + end, size, as_stored) for end in ends)
            if np.array_equal(ended, padded):
                return ended
        raise


def _pixels(source: Path | bytes, size: int | None, as_stored: bool) -> np.ndarray:
    with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as opened:
        if opened.width * opened.height > PIXEL_LIMIT:
            raise Image.DecompressionBombError
        if size:
            # A large JPEG decodes several times faster at a fraction of its size.
            side = 8 * size if as_stored else max(3 * size, 256)
            opened.draft(None, (side, side))
        image = _opaque(_to_8_bits(opened))
        with suppress(SyntaxError, struct.error):  # damaged EXIF, which viewers pass over
            if (orientation := opened.getexif().get(_TAGS.Orientation)) in _UPRIGHT:
                image = image.transpose(_UPRIGHT[orientation])
        profile = None if as_stored else opened.info.get("icc_profile")
        transform = _to_srgb(profile, image.mode) if profile else None
        if transform is None and image.mode == "CMYK":
            image = image.convert("RGB")
        if size and image.size != (size, size):
            image = image.resize((size, size), Image.Resampling.BILINEAR)
        return np.asarray(transform.apply(image) if transform else image.convert("RGB"))


def _to_8_bits(image: ImageFile.ImageFile) -> Image.Image:
    """Loaded, and scaled by the range that the file states; convert() would clip at 255."""
    tags = dict(getattr(image, "tag_v2", {}))
    bits = max(tags.get(_TAGS.BitsPerSample, [8]))
    if image.format == "PNG" and ";16" in str(image.tile[0].args):
        bits = 16
    image.load()
    if not image.mode.startswith(("I", "F")):
        if bits == 16:  # in colour, of which Pillow keeps the upper 8 bits
            _check_16_bits_are_used(int(np.asarray(image.convert("RGB")).max()) << 8)
        return image
    values = np.asarray(image)
    if image.mode == "F":
        if not ((values >= 0) & (values <= 1)).all():
            raise _unstated_range("floating-point values that are NaN or outside 0 to 1")
        grey = (values * 255).round()
    elif image.mode == "I" and image.format != "PPM":
        raise _unstated_range("signed or 32-bit integers")
    else:
        white = max(tags.get(_TAGS.MaxSampleValue, [4095 if bits == 12 else 65535]))
        if white == 65535 and image.format != "PPM":
            _check_16_bits_are_used(int(values.max()))
        grey = (values.astype(np.uint32) * 256 // (white + 1)).clip(max=255)
    white_is_zero = tags.get(_TAGS.PhotometricInterpretation) == 0
    return Image.fromarray((255 - grey if white_is_zero else grey).astype(np.uint8))


def _check_16_bits_are_used(brightest: int) -> None:
    if 0 < brightest < 1 << 12:
        raise _unstated_range("16-bit values that use at most 12 bits, and would be black")


def _unstated_range(values: str) -> ValueError:
    return ValueError(f"it has {values}; the file does not state their range, so save it as 8-bit")


def _opaque(image: Image.Image) -> Image.Image:
    """In mode L, RGB or CMYK. Viewers show a white page through it, not the hidden colour."""
    mode = "L" if image.mode in ("1", "L", "LA") else "CMYK" if image.mode == "CMYK" else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


@lru_cache(32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the profile is sRGB's own, or is damaged or of another mode, which viewers ignore."""
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    colours = Image.fromarray(np.mgrid[:256:17, :256:17, :256:17].T.reshape(64, 64, 3).astype("u1"))
    colours = colours.convert(mode)
    change = np.asarray(transform.apply(colours), int) - np.asarray(colours.convert("RGB"))
    # Its rounding alone would make a tagged copy of an image another image.
    return transform if np.abs(change).max() > 1 else None
