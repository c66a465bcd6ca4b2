"""Triton kernels for `fused_norm`. Feature maps are rows x channels, in groups of `group_rows`.

Each direction sums parts of each group, adds the parts up, and then passes over the values again.
No atomic operation is used, so the results repeat exactly.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def _tile(
    tile: tensor,
    rows: tensor,
    group_rows: tensor,
    channels: tensor,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> tuple[tensor, tensor]:
    """Offsets and mask of one tile of this program's group and columns."""
    first = tl.program_id(2).to(tl.int64) * group_rows
    row, column = tile * ROWS + tl.arange(0, ROWS), _columns(COLUMNS)
    inside = (row < tl.minimum(group_rows, rows - first))[:, None] & (column < channels)
    return (first + row[:, None]) * channels + column, inside


@triton.jit
def _columns(COLUMNS: constexpr) -> tensor:
    return (tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS))[None, :]


@triton.jit
def _row(table: tensor, row: tensor, channels: tensor, COLUMNS: constexpr) -> tensor:
    column = _columns(COLUMNS)
    return tl.load(table + row * channels + column, column < channels, 0)


@triton.jit
def _pair(table: tensor, channels: tensor, COLUMNS: constexpr) -> tuple[tensor, tensor]:
    """This program's columns of its group's two rows."""
    first = 2 * tl.program_id(2)
    return _row(table, first, channels, COLUMNS), _row(table, first + 1, channels, COLUMNS)


@triton.jit
def _store_part(
    parts: tensor, first: tensor, second: tensor, channels: tensor, COLUMNS: constexpr
) -> None:
    part, column = tl.program_id(2) * tl.num_programs(1) + tl.program_id(1), _columns(COLUMNS)
    place = parts + 2 * part * channels + column
    tl.store(place, tl.sum(first, 0)[None, :], column < channels)
    tl.store(place + channels, tl.sum(second, 0)[None, :], column < channels)


@triton.jit
def _add_parts(
    parts: tensor,
    rows: tensor,
    group_rows: tensor,
    channels: tensor,
    GROUPS: constexpr,
    PARTS: constexpr,
    COLUMNS: constexpr,
) -> tuple[tensor, tensor, tensor, tensor]:
    """Each group's two sums and its number of rows, and where they are not padding."""
    group, column = tl.arange(0, GROUPS)[:, None], _columns(COLUMNS)
    count = tl.minimum(group_rows, rows - group * group_rows)
    inside = (count > 0) & (column < channels)
    part = group[:, :, None] * PARTS + tl.arange(0, PARTS)[None, :, None]
    place = parts + 2 * part * channels + column[:, None, :]
    first = tl.sum(tl.load(place, inside[:, None, :], 0), 1)
    second = tl.sum(tl.load(place + channels, inside[:, None, :], 0), 1)
    return first, second, tl.maximum(count, 2).to(first.dtype), inside


@triton.jit
def sum_values(
    x: tensor,
    parts: tensor,
    rows: tensor,
    group_rows: tensor,
    channels: tensor,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> None:
    total = tl.zeros((ROWS, COLUMNS), parts.dtype.element_ty)
    squares = tl.zeros_like(total)
    # Measured from the group's first row, a small variance survives a large mean.
    origin = _row(x, tl.program_id(2).to(tl.int64) * group_rows, channels, COLUMNS).to(total.dtype)
    for tile in range(tl.program_id(1), tl.cdiv(group_rows, ROWS), tl.num_programs(1)):
        place, inside = _tile(tile, rows, group_rows, channels, ROWS, COLUMNS)
        value = tl.where(inside, tl.load(x + place, inside).to(total.dtype) - origin, 0)
        total += value
        squares += value * value
    _store_part(parts, total, squares, channels, COLUMNS)


@triton.jit
def finish_statistics(
    x: tensor,
    parts: tensor,
    statistics: tensor,
    running_mean: tensor,
    running_var: tensor,
    rows: tensor,
    group_rows: tensor,
    channels: tensor,
    MOMENTUM: constexpr,
    EPS: constexpr,
    GROUPS: constexpr,
    PARTS: constexpr,
    COLUMNS: constexpr,
) -> None:
    total, squares, count, inside = _add_parts(
        parts, rows, group_rows, channels, GROUPS, PARTS, COLUMNS
    )
    group, column = tl.arange(0, GROUPS)[:, None], _columns(COLUMNS)
    origin = tl.load(x + group.to(tl.int64) * group_rows * channels + column, inside, 0)
    offset = total / count
    mean, variance = origin + offset, tl.maximum(squares / count - offset * offset, 0)
    place = statistics + 2 * group * channels + column
    tl.store(place, mean, inside)
    tl.store(place + channels, 1 / tl.sqrt(variance + EPS), inside)
    if MOMENTUM > 0:
        groups = tl.cdiv(rows, group_rows)
        _track(running_mean, mean, groups, channels, MOMENTUM, GROUPS, COLUMNS)
        unbiased = variance * count / (count - 1)
        _track(running_var, unbiased, groups, channels, MOMENTUM, GROUPS, COLUMNS)


@triton.jit
def _track(
    running: tensor,
    values: tensor,
    groups: tensor,
    channels: tensor,
    MOMENTUM: constexpr,
    GROUPS: constexpr,
    COLUMNS: constexpr,
) -> None:
    average, column = _row(running, 0, channels, COLUMNS), _columns(COLUMNS)
    for group in range(groups):
        value = tl.sum(tl.where(tl.arange(0, GROUPS)[:, None] == group, values, 0), 0)
        average += MOMENTUM * (value[None, :] - average)
    tl.debug_barrier()  # several threads hold each value, and all must have read the old one
    tl.store(running + column, average, column < channels)


@triton.jit
def normalise(
    x: tensor,
    shortcut: tensor,
    y: tensor,
    statistics: tensor,
    weight: tensor,
    bias: tensor,
    rows: tensor,
    group_rows: tensor,
    channels: tensor,
    RELU: constexpr,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> None:
    place, inside = _tile(tl.program_id(1), rows, group_rows, channels, ROWS, COLUMNS)
    mean, scale = _pair(statistics, channels, COLUMNS)
    standard = (tl.load(x + place, inside) - mean) * scale
    value = standard * _row(weight, 0, channels, COLUMNS) + _row(bias, 0, channels, COLUMNS)
    if shortcut is not None:
        value += tl.load(shortcut + place, inside)
    if RELU:
        value = tl.where(value < 0, 0, value)
    tl.store(y + place, value, inside)


@triton.jit
def sum_slopes(
    x: tensor,
    y: tensor,
    slopes: tensor,
    shortcut_slopes: tensor,
    parts: tensor,
    statistics: tensor,
    weight: tensor,
    bias: tensor,
    rows: tensor,
    group_rows: tensor,
    channels: tensor,
    RELU: constexpr,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> None:
    """ReLU's mask comes from `y` if there was a shortcut, and else, with `RELU`, from `x`."""
    mean, scale = _pair(statistics, channels, COLUMNS)
    gain, shift = _row(weight, 0, channels, COLUMNS), _row(bias, 0, channels, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), mean.dtype)
    products = tl.zeros_like(total)
    for tile in range(tl.program_id(1), tl.cdiv(group_rows, ROWS), tl.num_programs(1)):
        place, inside = _tile(tile, rows, group_rows, channels, ROWS, COLUMNS)
        standard = (tl.load(x + place, inside, 0) - mean) * scale
        slope = tl.load(slopes + place, inside, 0).to(total.dtype)
        if y is not None:
            slope = tl.where(tl.load(y + place, inside, 0) > 0, slope, 0)
            tl.store(shortcut_slopes + place, slope, inside)
        if RELU:
            slope = tl.where(standard * gain + shift > 0, slope, 0)
        total += slope
        products += slope * standard
    _store_part(parts, total, products, channels, COLUMNS)


@triton.jit
def finish_slopes(
    parts: tensor,
    means: tensor,
    weight_slopes: tensor,
    bias_slopes: tensor,
    rows: tensor,
    group_rows: tensor,
    channels: tensor,
    GROUPS: constexpr,
    PARTS: constexpr,
    COLUMNS: constexpr,
) -> None:
    total, products, count, inside = _add_parts(
        parts, rows, group_rows, channels, GROUPS, PARTS, COLUMNS
    )
    column = _columns(COLUMNS)
    place = means + 2 * tl.arange(0, GROUPS)[:, None] * channels + column
    tl.store(place, total / count, inside)
    tl.store(place + channels, products / count, inside)
    tl.store(bias_slopes + column, tl.sum(total, 0)[None, :], column < channels)
    tl.store(weight_slopes + column, tl.sum(products, 0)[None, :], column < channels)


@triton.jit
def pass_slopes(
    x: tensor,
    slopes: tensor,
    x_slopes: tensor,
    means: tensor,
    statistics: tensor,
    weight: tensor,
    bias: tensor,
    rows: tensor,
    group_rows: tensor,
    channels: tensor,
    RELU: constexpr,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> None:
    place, inside = _tile(tl.program_id(1), rows, group_rows, channels, ROWS, COLUMNS)
    mean, scale = _pair(statistics, channels, COLUMNS)
    mean_slope, mean_product = _pair(means, channels, COLUMNS)
    gain = _row(weight, 0, channels, COLUMNS)
    standard = (tl.load(x + place, inside) - mean) * scale
    slope = tl.load(slopes + place, inside).to(mean.dtype)
    if RELU:
        slope = tl.where(standard * gain + _row(bias, 0, channels, COLUMNS) > 0, slope, 0)
    tl.store(
        x_slopes + place, gain * scale * (slope - mean_slope - standard * mean_product), inside
    )
