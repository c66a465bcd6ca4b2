"""Where the benchmark data sets come from, and how their files are named."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TorchvisionLayout:
    folder: str
    train_files: tuple[str, ...]
    test_file: str
    meta_file: str
    label_key: str
    names_key: str


@dataclass(frozen=True)
class HubDataset:
    repo: str
    revision: str
    folder: str  # of the parquet files within the repo
    test_prefix: str
    image_column: str
    label_column: str
    classes: int
    torchvision: TorchvisionLayout | None = None
    notice: str = ""  # what to know before downloading it


SOURCES = {
    "cifar10": HubDataset(
        repo="uoft-cs/cifar10",
        revision="0b2714987fa478483af9968de7c934580d0bb9a2",
        folder="plain_text",
        test_prefix="test",
        image_column="img",
        label_column="label",
        classes=10,
        torchvision=TorchvisionLayout(
            "cifar-10-batches-py",
            tuple(f"data_batch_{number}" for number in range(1, 6)),
            "test_batch",
            "batches.meta",
            "labels",
            "label_names",
        ),
    ),
    "cifar100": HubDataset(
        repo="uoft-cs/cifar100",
        revision="aadb3af77e9048adbea6b47c21a81e47dd092ae5",
        folder="cifar100",
        test_prefix="test",
        image_column="img",
        label_column="fine_label",
        classes=100,
        torchvision=TorchvisionLayout(
            "cifar-100-python", ("train",), "test", "meta", "fine_labels", "fine_label_names"
        ),
    ),
    # No revision of this repo has been checked; a run's data fingerprint shows any change.
    "miniimagenet": HubDataset(
        repo="timm/mini-imagenet",
        revision="main",
        folder="data",
        test_prefix="validation",
        image_column="image",
        label_column="label",
        classes=100,
        notice="about 7 GB will be downloaded, unless it is cached. The images are ImageNet's, "
        "whose terms allow only non-commercial research and education (image-net.org)",
    ),
}
