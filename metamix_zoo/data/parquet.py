"""Data sets in the Hugging Face Hub's parquet layout."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from metamix_zoo.data.cache import cached_images
from metamix_zoo.data.images import read_image
from metamix_zoo.data.split import Split
from metamix_zoo.errors import ZooError


def read_parquet(
    files: Sequence[Path], image_column: str, label_column: str, size: int
) -> tuple[Split, tuple[str, ...]]:
    """The split in these shards, and its class names."""
    _check_no_shard_is_missing(files)
    labels = []
    for file in files:
        try:
            with _opened(file) as shard:
                features = json.loads(shard.schema_arrow.metadata[b"huggingface"])["info"]
                names = tuple(features["features"][label_column]["names"])
                shard.schema_arrow.field(image_column)
                labels.append(shard.read([label_column])[label_column].to_numpy())
        except (KeyError, TypeError) as error:
            raise ZooError(
                f"{file} lacks the Hub's {image_column!r} and {label_column!r} columns with "
                "class names; is it another data set?"
            ) from error
    all_labels = torch.from_numpy(np.concatenate(labels)).long()
    origin = str(files[0].absolute()), image_column
    images = cached_images(
        origin, files, len(all_labels), size, lambda: _decode(files, image_column, size)
    )
    return Split(images, all_labels), names


def _check_no_shard_is_missing(files: Sequence[Path]) -> None:
    _, marker, total = files[0].stem.rpartition("-of-")
    if marker and total.isdecimal() and int(total) != len(files):
        raise ZooError(
            f"{files[0].parent} has {len(files)} of the {int(total)} files like {files[0].name}; "
            "download the rest"
        )


def _decode(files: Sequence[Path], column: str, size: int) -> Iterator[np.ndarray]:
    for file in files:
        with _opened(file) as shard:
            for batch in shard.iter_batches(256, columns=[column]):
                for encoded in batch[column].field("bytes").to_pylist():
                    yield read_image(encoded, size, f"an image in {file}", as_stored=True)


@contextmanager
def _opened(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        # Small reads: miniImageNet's shards hold half a gigabyte of full-size JPEGs each.
        with pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as shard:
            yield shard
    except (pa.ArrowException, OSError) as error:
        raise ZooError(f"{file} is damaged or incomplete; download it again") from error
