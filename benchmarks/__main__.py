"""`python -m benchmarks`: time the project beside its peers, and write the figures as JSON."""

import argparse
import time
from pathlib import Path

from benchmarks import augmentations, commands, corruptions, cuda, evaluation, interfaces, steps
from metamix_zoo.cli.main import keep_freed_memory
from metamix_zoo.devices import describe_hardware, exact_float32, pick_device, pick_precision
from metamix_zoo.files import write_document

SECTIONS = {
    "check": cuda.check,
    "steps": steps.measure,
    "evaluation": evaluation.measure,
    "sharing": cuda.measure_sharing,
    "augmentations": augmentations.measure,
    "corruptions": corruptions.measure,
    "interfaces": interfaces.measure,
    "commands": commands.measure,
    "grid": steps.measure_grid,
}
DEFAULTS = {
    "cpu": [
        "augmentations",
        "corruptions",
        "evaluation",
        "interfaces",
        "commands",
        "steps",
        "grid",
    ],
    "cuda": ["check", "steps", "evaluation", "sharing"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", nargs="+", choices=SECTIONS)
    parser.add_argument("--json", type=Path, default=Path("benchmark.json"))
    arguments = parser.parse_args()
    device = pick_device(arguments.device)
    keep_freed_memory()
    started = time.monotonic()
    results = {"hardware": describe_hardware(device, pick_precision("auto", device))}
    for section in arguments.only or DEFAULTS[device.type]:
        rows = []
        with exact_float32(device, tune=True):
            measured = list(SECTIONS[section](device))
        for row in measured:
            ratio = row.other_ms / row.ours_ms if row.other_ms else None
            beside = f"  {ratio:5.2f}x {row.other} ({row.other_ms:.4g} ms)" if ratio else ""
            print(f"{row.name:68}{row.ours_ms:9.4g} ms{beside}", flush=True)
            rows.append({**row._asdict(), "speed_ratio": ratio})
        results[section] = rows
        write_document(arguments.json, {**results, "seconds": round(time.monotonic() - started)})


if __name__ == "__main__":
    main()
