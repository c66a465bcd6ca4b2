import json
import random
import re
import subprocess
import sys
from collections import Counter

import pytest
import torch

from metamix_zoo.errors import ZooError
from metamix_zoo.recipe.compose import load_recipe, parse_overrides
from metamix_zoo.sweep.job import SweepOptions
from metamix_zoo.sweep.local import local_slots
from metamix_zoo.sweep.plan import plan


def names(*patterns, seeds=1):
    return [job.name for job in plan(patterns, seeds, SweepOptions())]


def test_a_pattern_without_a_tag_means_the_default_protocol():
    assert names("metamix_der_cifar1*") == [
        "metamix_der_cifar10.paper-seed0",
        "metamix_der_cifar100.paper-seed0",
    ]
    assert names("none_der_mini*.*") == ["none_der_miniimagenet.paper-seed0"]
    assert names("none_der_synthetic") == ["none_der_synthetic.demo-seed0"]
    assert all(".paper-" in name for name in names("*"))


def test_first_seeds_come_first_and_no_run_comes_twice():
    assert names("at_der_cifar10", "at_der_cifar10.paper", "ra_der_cifar10.in1k", seeds=2) == [
        "at_der_cifar10.paper-seed0",
        "ra_der_cifar10.in1k-seed0",
        "at_der_cifar10.paper-seed1",
        "ra_der_cifar10.in1k-seed1",
    ]


def test_a_grid_has_a_run_for_each_combination_and_short_names():
    grid = ["train.lr_drops=[1, 2],[],3", "train.lr=1e-1,0.10,2"]
    jobs = plan(["none_der_synthetic"], 2, SweepOptions(assignments=("train.epochs=7",)), grid)
    assert [job.name.removeprefix("none_der_synthetic.demo-") for job in jobs] == [
        f"lr={lr}-lr_drops={drops}-seed{seed}"
        for seed in (0, 1)
        for drops in ("1+2", "none", "3")
        for lr in ("0.1", "2")
    ]
    assert (list(jobs[1].recipe.train.lr_drops), jobs[1].recipe.train.lr) == ([1, 2], 2)
    for job in jobs:  # the command that a job starts asks for that job's recipe
        train = next(job.commands_left(on_gpu=False))
        given = [word.removeprefix("--set=") for word in train if word.startswith("--set=")]
        assert load_recipe(train[1], parse_overrides(given, job.recipe.train.seed)) == job.recipe
    learners = plan(["none_der_synthetic"], 1, SweepOptions(), ["learner.name=der,clser"])
    assert [job.name for job in learners] == names("none_der_synthetic", "none_clser_synthetic")


def test_any_values_of_a_grid_stay_text_in_folders_of_their_own():
    draw = random.Random(0)
    for _ in range(30):
        words = {"".join(draw.choices("ab/.,[] $'\"\\é", k=40)).strip() for _ in range(4)}
        values = [[[word, "x"], ["y"]] for word in words]
        grid = "data.tasks=" + ",".join(json.dumps(value) for value in values)
        jobs = plan(["none_der_folder"], 1, SweepOptions(), [grid])
        assert [json.loads(json.dumps(job.recipe.data.tasks)) for job in jobs] == values
        assert all(re.fullmatch(r"[\w.+=-]{,80}", job.name) for job in jobs)


def test_recipe_files_may_not_share_a_folder(cli, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(cli("show", "none_der_cifar10", "--set=train.lr=0.5").out)
    assert [job.recipe.train.lr for job in plan([str(path)], 2, SweepOptions())] == [0.5, 0.5]
    with pytest.raises(ZooError, match="would share"):
        names(str(path), "none_der_cifar10")


def test_a_dry_run_writes_nothing(cli, tmp_path):
    status, out, _ = cli("sweep", "none_der_synthetic", "--seeds=2", "--dry-run")
    assert status == 0 and out.count("not started") == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["metamix_der_cifra100"], "did you mean 'metamix_der_cifar100'"),
        (["*_der_synthetic", "--set=augmentation.max_m=0.1"], "_der_synthetic: unknown setting"),
        (["none_der_synthetic", "--set=train.seed=3"], "--seeds"),
        (["none_der_synthetic", "--grid=train.seed=1,2"], "--seeds"),
        (["none_der_synthetic", "--grid=train.lr"], "key=a,b,c"),
        (["none_der_synthetic", "--grid=train.lr=1,,2"], "no value"),
        (["none_der_synthetic", "--grid=train.lr_drops=[1,2],[3"], "open bracket"),
        (["none_der_synthetic", "--grid=train.lr=1,fast"], "train.lr"),
        (["none_der_synthetic", "--grid=train.lr=1", "--grid=train.lr=2"], "twice"),
        (["none_der_synthetic", "--grid=train.lr=1,2", "--set=train.lr=3"], "both"),
        (["none_der_synthetic", *(f"--grid=k{n}=1,2" for n in range(40))], "the most is 1,000"),
        (["none_der_synthetic", "--slurm", "--sbatch=array=0-3"], "sets itself"),
        (["none_der_synthetic", "--seeds=0"], "--seeds"),
        (["none_der_synthetic", "--corruptions=fgo"], "unknown corruption"),
        (["none_der_synthetic", "--data-dir=absent"], "does not exist"),
        (["none_der_synthetic", f"--out={__file__}"], "not a writable folder"),
        (["none_der_synthetic", "--sbatch=partition=gpu"], "needs --slurm"),
        (["none_der_synthetic", "--slurm", "--per-gpu=2"], "--per-gpu"),
        (["none_der_synthetic", "--slurm", "--sbatch=time=1:00:00"], "minutes"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(refused, tmp_path, arguments, words):
    assert words in refused("sweep", *arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("visible", "count", "cards"),
    [
        (None, 2, ["0", "1", "0", "1"]),
        ("5, 3", 2, ["5", "3", "5", "3"]),
        ("GPU-8932f937,-1,2", 1, ["GPU-8932f937"] * 2),
        ("", 0, [None] * 3),
    ],
)
def test_slots_use_the_visible_cards_or_else_the_cores(monkeypatch, visible, count, cards):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    slots = local_slots(9, None, None)
    assert [slot.environment.get("CUDA_VISIBLE_DEVICES") for slot in slots] == cards
    assert {slot.on_gpu for slot in slots} == {count > 0}
    assert [slot.environment["OMP_NUM_THREADS"] for slot in local_slots(9, None, 1)] == ["3"]


def test_slots_fill_cards_evenly_and_never_overbook(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    draw = random.Random(0).randint
    for _ in range(300):
        gpus = [str(number) for number in range(draw(1, 8))]
        cores, per_gpu, most = draw(1, 64), draw(1, 4), draw(1, 40)
        monkeypatch.setattr(torch.cuda, "device_count", gpus.__len__)
        monkeypatch.setattr(torch, "get_num_threads", cores.__int__)
        slots = [slot.environment for slot in local_slots(most, per_gpu, None)]
        load = Counter(slot["CUDA_VISIBLE_DEVICES"] for slot in slots)
        assert len(slots) == min(most, len(gpus) * per_gpu)
        assert max(load.values()) <= min(per_gpu, min(load[gpu] for gpu in gpus) + 1)
        assert sum(int(slot["OMP_NUM_THREADS"]) for slot in slots) <= max(cores, len(slots))


def test_help_imports_neither_torch_nor_matplotlib():
    code = (
        "import sys; from metamix_zoo.cli.main import run\n"
        "assert run(['sweep', '--help']) == run(['report', '--help']) == 0\n"
        "assert not {'torch', 'matplotlib', 'submitit'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
