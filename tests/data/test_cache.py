import os

import numpy as np
import pytest
from filelock import FileLock

from metamix_zoo.data.cache import cached_images


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("METAMIX_ZOO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def load(file, size=2):
    def decode():
        yield np.full((3, size, size), len(file.read_text()), np.uint8)

    return cached_images(str(file), [file], 1, size, decode)


def test_a_changed_source_replaces_its_entry_and_no_other(cache, tmp_path):
    first, second = tmp_path / "a", tmp_path / "b"
    second.write_text("b")
    load(second), load(second, 4)
    loaded = []
    for length in range(1, 4):
        first.write_text("a" * length)
        loaded.append(load(first))
    assert [images.max() for images in loaded] == [1, 2, 3]
    assert len(list(cache.glob("*.uint8"))) == 3


def test_what_is_abandoned_is_removed_and_nothing_else(cache, tmp_path):
    (file := tmp_path / "a").write_text("a")
    load(file)
    (entry,) = cache.glob("*.uint8")
    killed, busy = (cache / f".{digit * 32}.uint8.77.partial" for digit in "12")
    unused, foreign = cache / f"{'3' * 32}.uint8", cache / "mine.uint8"
    for path in (killed, busy, unused, foreign, entry):
        path.touch()
        os.utime(path, (0, 0))
    with FileLock(cache / f"{'2' * 16}.lock"):
        load(file)
    assert set(cache.glob("*.uint8*")) == {busy, foreign, entry}
