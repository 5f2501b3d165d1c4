"""Convolutions, pools, norms, resizing and sampling, in old opsets and with attributes in combination."""

from itertools import product

import numpy as np
import pytest

import tenon
from one_node import Row, one_of_each
from support import normal

rng = np.random.default_rng(0)
X = normal(2, 4, 7, 6)
PADDINGS = ["SAME_UPPER", "SAME_LOWER", "VALID"]


def ints(low, high, count):
    return rng.integers(low, high, count).tolist()


def transposed_convolutions():
    for rank, group, way in product([1, 2, 3], [1, 2], ["pads", "output_shape", *PADDINGS]):
        x, w, strides = normal(2, 4, *ints(3, 6, rank)), normal(4, 3, *ints(3, 5, rank)), ints(1, 4, rank)
        shaping = {
            "pads": {"pads": ints(0, 3, 2 * rank), "output_padding": [stride - 1 for stride in strides]},
            "output_shape": {"output_shape": [n * s for n, s in zip(x.shape[2:], strides, strict=True)]},
        }.get(way, {"auto_pad": way})
        attributes = {"group": group, "strides": strides, "dilations": ints(1, 3, rank), **shaping}
        yield Row(f"ConvTranspose@{rng.choice([7, 11, 22])}", x, w, normal(3 * group), **attributes)


def pools():
    for rank, ceil_mode, flag in product([1, 2, 3], [0, 1], [0, 1]):
        x = normal(2, 3, *ints(6, 9, rank))
        window = {"kernel_shape": ints(2, 4, rank), "strides": ints(1, 4, rank), "pads": ints(0, 2, 2 * rank)}
        full = window | {"ceil_mode": ceil_mode, "dilations": ints(1, 3, rank)}
        yield Row("MaxPool@12", x, outputs=2, storage_order=flag, **full)
        yield Row("AveragePool@19", x, count_include_pad=flag, **full)
        yield Row("LpPool@18", x, p=2 + flag, **full)
        yield Row("LpPool@11", x, p=1 + flag, **window)
    for op, auto_pad in product(["MaxPool@8", "AveragePool@7", "LpPool@7"], PADDINGS):
        yield Row(op, X, kernel_shape=[3, 2], strides=[2, 2], auto_pad=auto_pad)
    yield Row("GlobalLpPool@7", X, p=3)
    indices = rng.permutation(2 * 4 * 12 * 12)[: X.size].reshape(X.shape)
    yield Row("MaxUnpool@9", X, indices, kernel_shape=[2, 2], strides=[2, 2], pads=[1, 0, 1, 0])
    yield Row("MaxUnpool@11", X, indices, [2, 4, 15, 13], kernel_shape=[2, 2], strides=[2, 2])
    rois = [[0.0, 0, 0, 11, 13], [1, 3, 2, 4, 9], [1, -6, 4, 30, 40], [0, 9, 9, 2, 2]]
    yield Row("MaxRoiPool@7", X, rois, pooled_shape=[3, 2], spatial_scale=0.5)


def norms():
    yield Row("InstanceNormalization@7", X, normal(4), normal(4, seed=2), epsilon=0.1)
    yield Row("InstanceNormalization@22", X[:, :, 0], normal(4), normal(4, seed=2))
    yield Row("GroupNormalization@21", X, normal(4), normal(4, seed=2), num_groups=2, epsilon=0.01)
    by_channel = Row("GroupNormalization", X, [2.0, 2, 3, 3], [1.0, 1, -1, -1], num_groups=2)
    yield Row("GroupNormalization@18", X, [2.0, 3], [1.0, -1], num_groups=2, oracle=by_channel)
    yield from (Row("LpNormalization@7", X, p=p, axis=axis) for p, axis in product([1, 2], [0, 1, -1]))
    yield from (Row("MeanVarianceNormalization@9", X, axes=axes) for axes in ([0, 2, 3], [2, 3], [1, 2, 3]))


def resizes():
    mappings = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    filters = [
        *({"nearest_mode": way} for way in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        *({"mode": mode, "antialias": flag} for mode, flag in product(["linear", "cubic"], [0, 1])),
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
    ]
    for mapping, how in product(mappings, filters):
        how = how | {"coordinate_transformation_mode": mapping}
        yield Row("Resize@19", X, None, [1.0, 1, 0.6, 2.5], **how)
        yield Row("Resize@19", X, None, None, [2, 4, 14, 1], oracle="reference", **how)
    for policy in ["not_larger", "not_smaller"]:
        yield Row(
            "Resize@18",
            X,
            None,
            None,
            [9, 4],
            axes=[3, 2],
            mode="linear",
            keep_aspect_ratio_policy=policy,
            oracle="reference",
        )
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 3.0}
    for mode in ["nearest", "linear", "cubic"]:
        yield Row("Resize@13", X, [0.0, 0, -0.2, 0.3, 1, 1, 0.9, 1.4], None, [2, 4, 5, 8], mode=mode, **crop)
    yield Row("Resize@11", X, [], [1.0, 1, 1.5, 0.5], coordinate_transformation_mode="tf_half_pixel_for_nn")
    yield Row("Resize@13", X[None], None, [1.0, 1, 2, 1.5, 0.5], mode="linear")
    for mode in ["nearest", "linear"]:
        yield Row("Resize@10", X, [1.0, 1, 0.6, 1.7], mode=mode)
        yield Row("Upsample@9", X, [1.0, 1, 2, 1.7], mode=mode)
        yield Row("Upsample@7", X, scales=[1.0, 1.0, 2.5, 3.0], mode=mode)
    newer = Row("Upsample@9", X, [1.0, 1, 2, 3], mode="linear")
    yield Row("Upsample@1", X, height_scale=2.0, width_scale=3.0, mode="bilinear", oracle=newer)


def samplers():
    modes = product(["nearest", "linear", "cubic"], ["zeros", "border", "reflection"], [0, 1])
    for mode, padding, aligned in modes:
        how = {"padding_mode": padding, "align_corners": aligned}
        yield Row(
            "GridSample@16", X, 2 * normal(2, 3, 5, 2), mode=mode if mode == "nearest" else f"bi{mode}", **how
        )
        # The reference moves a far position to the border first, which other runtimes don't for a cubic.
        for rank in [] if (mode, padding) == ("cubic", "border") else [1, 3]:
            x, grid = normal(2, 2, *ints(2, 5, rank)), normal(2, *[2] * rank, rank)
            yield Row("GridSample@20", x, grid, mode=mode, oracle="reference", **how)
    for aligned, size in product([0, 1], [[4, 5], [2, 3, 4]]):
        yield Row("AffineGrid@20", normal(2, len(size), len(size) + 1), [2, 3, *size], align_corners=aligned)
    rois = np.array(
        [[0.3, 1.1, 10.7, 12.9], [3.2, 2.3, 4.1, 9.4], [-7.1, 4.2, 17.3, 21.5], [0.1, 0.7, 11.2, 13.1]], "f"
    )
    for opset, mode, ratio in product([10, 16], ["avg", "max"], [0, 2]):
        how = {"mode": mode, "sampling_ratio": ratio, "spatial_scale": 0.5}
        yield Row(f"RoiAlign@{opset}", X, rois, [1, 0, 1, 0], output_height=3, output_width=2, **how)
    for group, sets in product([1, 2], [1, 2]):
        inputs = [
            X,
            normal(6, 4 // group, 3, 2),
            normal(2, 12 * sets, 3, 6),
            normal(6),
            normal(2, 6 * sets, 3, 6),
        ]
        window = {"strides": [2, 1], "pads": [1, 0, 0, 2], "dilations": [1, 2]}
        yield Row("DeformConv@19", *inputs, group=group, offset_group=sets, oracle="reference", **window)
    yield Row(
        "Col2Im@18", normal(2, 12, 18), [7, 6], [3, 2], strides=[2, 1], pads=[1, 0, 0, 2], dilations=[1, 2]
    )
    yield Row(
        "CausalConvWithState@29",
        X[0],
        normal(7, 1, 3),
        normal(7),
        normal(4, 7, 4),
        outputs=2,
        dilation=2,
        activation="silu",
        oracle="reference",
    )


SMOOTH = [*transposed_convolutions(), *pools(), *norms(), *resizes(), *samplers()]
BOXES, SCORES = rng.uniform(0.1, 1, (2, 50, 4)).astype("f"), normal(2, 3, 50)
BYTES = rng.integers(0, 256, X.shape, np.uint8)
DISCRETE = [
    *(
        Row("NonMaxSuppression@11", BOXES, SCORES, [9], [0.3], [0.1], center_point_box=flag)
        for flag in [0, 1]
    ),
    Row("NonMaxSuppression@10", BOXES, SCORES),
    Row("MaxPool@12", BYTES.view(np.int8), kernel_shape=[2, 3], pads=[1] * 4),
    Row("Resize@13", BYTES, None, [1.0, 1, 2, 3]),
    Row("Resize@13", BYTES, None, [1.0, 1, 2, 0.5], mode="linear", oracle="reference"),
]


@pytest.mark.parametrize("row", SMOOTH + DISCRETE, ids=str)
def test_result(row):
    row.check()


@pytest.mark.parametrize("row", SMOOTH, ids=str)
def test_gradients(row):
    row.check_gradients()


@pytest.mark.parametrize("row", one_of_each(SMOOTH + DISCRETE), ids=str)
def test_a_damaged_node_never_crashes(row):
    row.check_damaged()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (Row("ConvTranspose", X, normal(3, 2, 3, 3)), "4 channels, but its weight expects 3"),
        (Row("ConvTranspose", X, normal(4, 2, 3, 3), pads=[9] * 4), "crop more"),
        (Row("GroupNormalization", X, normal(4), normal(4), num_groups=3), "don't divide into 3 groups"),
        (Row("MaxUnpool", X, np.full(X.shape, 9999), kernel_shape=[2, 2]), "9999 is out of range"),
        (Row("Resize", X, None, [2.0, 2]), "4 scales or 4 sizes"),
        (Row("Resize", X, None, [1.0, 1, 2, 2], mode="area"), "not one of nearest"),
        (Row("GridSample", X, normal(2, 3, 3, 3)), "grid .* doesn't fit"),
        (Row("RoiAlign", X, normal(1, 4), [2]), "2 is out of range"),
    ],
    ids=str,
)
def test_error(row, message):
    with pytest.raises(tenon.Error, match=message):
        row.run()
