import colorsys
import io

import cv2
import numpy as np
import pytest
from corruption_cases import Case, every_severity, every_shape, picture, quantise
from PIL import Image
from scipy import fft, ndimage

from metamix_zoo.corruptions import draws


@every_shape
@every_severity
def test_contrast(shape, severity):
    case = Case("contrast", shape, severity)
    means = case.x.mean((0, 1))
    case.check(quantise(means + case.constants[0] * (case.x - means)))


@every_shape
@every_severity
def test_saturate(shape, severity):
    case = Case("saturate", shape, severity)
    gain, offset = case.constants
    hsv = (colorsys.rgb_to_hsv(*pixel) for pixel in case.x[shape[0] // 2])
    expected = [colorsys.hsv_to_rgb(h, min(s * gain + offset, 1), v) for h, s, v in hsv]
    case.output = case.output[shape[0] // 2]
    case.check(quantise(np.array(expected)))


def resample(image, rows, columns, mode):
    planes = image.transpose(2, 0, 1)
    return np.dstack(
        [ndimage.map_coordinates(p, [rows, columns], order=1, mode=mode) for p in planes]
    )


@every_shape
@every_severity
def test_elastic_transform(shape, severity):
    case = Case("elastic_transform", shape, severity)
    unit = 244 if shape == (224, 224) else min(shape)
    amplitude, smoothing, jitter = (constant * unit for constant in case.constants[:3])
    anchors = np.array(shape[::-1]) // 2 + min(shape) // 3 * np.array([(1, 1), (1, -1), (-1, -1)])
    moved = anchors + jitter * draws.symmetric_uniform(case.random, 3, 2)[0].numpy()
    inverse = cv2.getAffineTransform(np.float32(moved), np.float32(anchors))
    rows, columns = np.indices(shape)
    x, y = np.tensordot(inverse, [columns, rows, np.ones(shape)], 1)
    across, down = (
        amplitude * ndimage.gaussian_filter(field, smoothing, mode="reflect", truncate=3)
        for field in draws.symmetric_uniform(case.random, 2, *shape)[0].double().numpy()
    )
    warped = resample(case.x, y, x, "mirror")
    case.check(quantise(resample(warped, rows + down, columns + across, "reflect")))


@pytest.mark.parametrize(
    ("side", "cells"),
    [(32, (30, 28, 27, 24, 20)), (64, (57, 51, 44, 38, 32)), (224, (134, 112, 89, 67, 56))],
)
@every_severity
def test_pixelate(side, cells, severity):
    case = Case("pixelate", (side, side), severity)
    small = Image.fromarray(case.image).resize((cells[severity - 1],) * 2, Image.Resampling.BOX)
    case.check(np.array(small.resize((side, side), Image.Resampling.BOX)), share=0)


def pillow_jpeg(image, quality):
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, "JPEG", quality=quality)
    return Image.open(stream)


@every_shape
@every_severity
def test_jpeg_of_a_grey_picture_against_pillow(shape, severity):
    case = Case("jpeg_compression", shape, severity, picture(*shape)[..., :1].repeat(3, 2))
    # Pillow's integer DCT now and then tips a coefficient, which moves a whole block.
    case.check(np.array(pillow_jpeg(case.image, *case.constants)), share=0.2, outliers=0.1)


def code_plane(plane, block, steps):
    padded = np.pad(plane - 128, [(0, -size % block) for size in plane.shape], mode="edge")
    for i in range(0, padded.shape[0], block):
        for j in range(0, padded.shape[1], block):
            low = fft.dctn(padded[i : i + block, j : j + block], norm="ortho")[:8, :8] * 8 / block
            ratio = np.round(low * 8) / 8 / steps
            low = np.sign(ratio) * np.floor(np.abs(ratio) + 0.5) * steps * block / 8
            padded[i : i + block, j : j + block] = fft.idctn(low, s=(block, block), norm="ortho")
    return np.clip(np.floor(padded + 128.5 + 1e-9), 0, 255)[: plane.shape[0], : plane.shape[1]]


@every_shape
@every_severity
def test_jpeg_in_colour_block_by_block(shape, severity):
    case = Case("jpeg_compression", shape, severity)
    steps = np.reshape([*pillow_jpeg(case.image, *case.constants).quantization.values()], (2, 8, 8))
    y = code_plane(np.floor(case.image @ [0.299, 0.587, 0.114] + 0.5 + 1e-9), 8, steps[0])
    cb, cr = (
        code_plane(np.ceil(case.image @ weights + 127.5 - 1e-9), 16, steps[1]) - 128
        for weights in ([-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312])
    )
    rgb = np.dstack([y + 1.402 * cr, y - 0.344136 * cb - 0.714136 * cr, y + 1.772 * cb])
    case.check(np.clip(np.floor(rgb + 0.5), 0, 255), levels=2, outliers=0.01)
