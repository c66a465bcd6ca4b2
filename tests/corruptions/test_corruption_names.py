import subprocess
import sys
from pathlib import Path

import pytest

from metamix_zoo.corruptions.names import FAMILIES, TEST, VALIDATION, select, select_severities
from metamix_zoo.errors import ZooError


def test_the_benchmark_has_fifteen_and_four():
    assert (len(set(TEST)), len(set(VALIDATION) - set(TEST))) == (15, 4)
    assert FAMILIES["weather"] == ("snow", "frost", "fog", "brightness")


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("all", TEST),
        ("all,validation", TEST + VALIDATION),
        ("none", ()),
        ([], ()),
        (" Fog , JPEG-compression,fog,", ("fog", "jpeg_compression")),
        (["shot noise", "noise"], ("shot_noise", "gaussian_noise", "impulse_noise")),
        (["identity,snow"], ("identity", "snow")),
    ],
)
def test_select(spec, expected):
    assert select(spec) == expected


@pytest.mark.parametrize(("spec", "message"), [("snow,frots", "mean 'frost'"), ("", "choose from")])
def test_select_rejects_unknown_names(spec, message):
    with pytest.raises(ZooError, match=message):
        select(spec)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("ALL", (1, 2, 3, 4, 5)),
        ("3", (3,)),
        (4, (4,)),
        ("1, 3,5", (1, 3, 5)),
        ("5,1 - 3,2", (1, 2, 3, 5)),
        ([2, 1, 2], (1, 2)),
    ],
)
def test_select_severities(spec, expected):
    assert select_severities(spec) == expected


@pytest.mark.parametrize("spec", ["0", 6, "3-1", "1-9", "high", "", [], 2.5, True, [-1]])
def test_select_severities_rejects(spec):
    with pytest.raises(ZooError, match="from 1 to 5"):
        select_severities(spec)


def test_names_load_without_torch():
    code = "import sys, metamix_zoo.corruptions.names; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
