import pytest
from PIL import Image

from metamix_zoo import ZooError
from metamix_zoo.data.tiny_imagenet import read_tiny_imagenet

SHADES = {"n02124075": 200, "n01443537": 40, "n09428293": 120}


def put(path, shade, mode="RGB"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (64, 64), shade).convert(mode).save(path, "JPEG")


@pytest.fixture
def tree(tmp_path):
    root, lines = tmp_path / "tiny-imagenet-200", []
    for number, (wnid, shade) in enumerate(SHADES.items()):
        for index, mode in enumerate(("RGB", "L")):
            put(root / f"train/{wnid}/images/{wnid}_{index}.JPEG", shade, mode)
        (root / f"train/{wnid}/{wnid}_boxes.txt").write_text(f"{wnid}_0.JPEG\t0\t10\t63\t58\n")
        put(root / f"val/images/val_{number}.JPEG", shade)
        put(root / f"test/images/test_{number}.JPEG", 0)
        lines.append(f"val_{number}.JPEG\t{wnid}\t0\t32\t44\t62\n")
    (root / "val/val_annotations.txt").write_text("".join(lines))
    (root / "wnids.txt").write_text("\n".join(SHADES))
    return root


@pytest.mark.parametrize("sorted_into_classes", [False, True])
def test_every_image_has_its_own_class(tree, sorted_into_classes):
    for number, wnid in enumerate(SHADES if sorted_into_classes else ()):
        (tree / "val" / wnid).mkdir()
        (tree / f"val/images/val_{number}.JPEG").rename(tree / f"val/{wnid}/val_{number}.JPEG")
    for root in (tree, tree.parent):
        classes, train, test = read_tiny_imagenet(root, 64)
        assert classes == tuple(sorted(SHADES))
        assert (train.images.shape, len(test)) == ((6, 3, 64, 64), 3)
        for split in (train, test):
            shades = [SHADES[classes[label]] for label in split.labels]
            assert split.images.float().mean((1, 2, 3)).tolist() == pytest.approx(shades, abs=1)
    assert read_tiny_imagenet(tree / "test", 64) is None


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "val/images/val_1.JPEG").unlink(), "line 2 of"),
        (lambda root: put(root / "val/images/val_9.JPEG", 0), "labels 3 of the 4"),
        (lambda root: (root / "train/n0").mkdir(), "n0 has no images"),
    ],
)
def test_an_incomplete_copy_is_refused(tree, spoil, message):
    spoil(tree)
    with pytest.raises(ZooError, match=message):
        read_tiny_imagenet(tree, 64)
