"""Sweeps with real processes, and Slurm with stand-ins for its commands."""

import json
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from PIL import Image

import metamix_zoo
from metamix_zoo.sweep import local
from metamix_zoo.sweep.job import SweepOptions
from metamix_zoo.sweep.plan import plan
from metamix_zoo.sweep.slurm import SlurmTask, asks_for_gpu, sbatch_options

QUICK = ["--corruptions=contrast", "--limit=12", "--jobs=1"]
ENDLESS = "train.epochs=10000"
RUN = "none_der_synthetic.demo-seed0"


@pytest.fixture(autouse=True)
def children_import_this_checkout(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(metamix_zoo.__file__).parents[1]))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def steps(folder):
    return json.loads((folder / "training.json").read_text())["steps"]


def signal_once_training(log, number):
    def wait_and_send():
        for _ in range(6000):
            if log.is_file() and "steps on cpu" in log.read_text():
                time.sleep(0.5)
                os.kill(os.getpid(), number)
                return
            time.sleep(0.05)

    threading.Thread(target=wait_and_send, daemon=True).start()


def test_a_sweep_resumes_then_skips(cli, tiny, tiny_options, tmp_path):
    folder = metamix_zoo.train("none_der_synthetic", overrides=tiny, max_steps=5, quiet=True).folder
    command = ["sweep", "none_der_synthetic", *tiny_options, *QUICK]
    assert "paused at step 5 of 12" in cli(*command, "--dry-run").out
    status, out, _ = cli(*command)
    assert status == 0 and "1 done, 0 left, 0 failed" in out
    assert "resuming at step 5" in (tmp_path / "runs/logs" / f"{RUN}.log").read_text()
    results = json.loads((folder / "results/test-contrast-limit12.json").read_text())
    assert results["model"]["steps"] == 12

    (folder / "state.safetensors").unlink()
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert "1 done" in cli(*command).out
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


def test_only_the_scores_asked_for_count_as_done(cli, finished_run, tiny_options, tmp_path):
    folder = shutil.copytree(finished_run, tmp_path / "runs/metamix_der_synthetic.demo-seed0")
    cli("eval", folder, "--corruptions=none")
    command = ["sweep", "metamix_der_synthetic", *tiny_options, "--dry-run"]
    assert "1 done" in cli(*command, "--corruptions=none").out
    assert "1 done" in cli(*command, "--corruptions=none", "--limit=9999").out
    assert "not scored" in cli(*command, "--corruptions=none", "--limit=12").out
    assert "not scored" in cli(*command).out
    assert "other settings" in cli(*command, "--set=train.lr=0.5").out
    path = folder / "results/test-none.json"
    results = json.loads(path.read_text())
    others = [
        {"model": results["model"] | {"sha256": "0" * 64}},
        {"data": results["data"] | {"fingerprint": "0" * 16}},
        {"data": results["data"] | {"split": "validation"}},
        {"corruptions": results["corruptions"] | {"seed": 1}},
        {"custom": ["tasks"]},
        {"custom": ["precision"]},
        {"model": None},
    ]
    for content in (*(json.dumps(results | other) for other in others), "{"):
        path.write_text(content)
        assert "not scored" in cli(*command, "--corruptions=none").out


def write_images(folder, first):
    for number in range(first, first + 10):
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        noise = random.Random(number).randbytes(16 * 16 * 3)
        Image.frombytes("RGB", (16, 16), noise).save(folder / "ab"[number % 2] / f"{number}.png")
    return folder


def test_a_run_on_other_data_is_never_done(cli, tiny_options, tmp_path, monkeypatch):
    mine, other = write_images(tmp_path / "mine", 0), write_images(tmp_path / "other", 10)
    small = ["--set=data.size=16", "--set=train.min_task_steps=0"]
    run = ["none_der_folder.demo", *tiny_options, *small]
    cli("train", *run, "--data-dir=mine")
    cli("train", *run, "--data-dir=mine", "--seed=1", "--max-steps=1")
    cli("eval", "runs/none_der_folder.demo-seed0", "--corruptions=none")

    def totals(*data):
        status, out, _ = cli("sweep", *run, *data, "--seeds=2", "--corruptions=none", "--dry-run")
        assert status == ("run on other data" in out)
        return out.splitlines()[-1]

    same, refused = "1 done, 1 left, 0 failed", "0 done, 0 left, 2 failed"
    assert totals("--data-dir=mine") == same
    assert totals("--data-dir", shutil.copytree(mine, tmp_path / "moved")) == same
    assert totals("--data-dir=other") == refused
    monkeypatch.setenv("METAMIX_ZOO_DATA", str(other))
    assert totals() == refused
    (tmp_path / "moved/b").rename(tmp_path / "moved/c")
    assert totals("--data-dir=moved") == refused
    shutil.copy(other / "a/10.png", mine / "a/0.png")
    assert totals("--data-dir=mine") == refused


def test_a_grid_with_kept_tasks_gives_backward_transfer_in_the_report(cli, tiny_options, tmp_path):
    command = ["sweep", "none_der_synthetic", "--grid=train.lr=0.01", *tiny_options, *QUICK]
    assert "1 done" in cli(*command, "--keep-tasks").out
    folder = tmp_path / "runs/none_der_synthetic.demo-lr=0.01-seed0"
    path = folder / "results/test-contrast-limit12.json"
    results = json.loads(path.read_text())
    assert results["model"]["recipe"]["train"]["lr"] == 0.01
    assert cli("report", "runs").status == 0
    assert "BWT" in (tmp_path / "report/report.html").read_text()

    del results["robust"]["backward_transfer"]
    path.write_text(json.dumps(results))
    assert "not scored" in cli(*command, "--keep-tasks", "--dry-run").out
    shutil.rmtree(folder / "tasks")
    assert "trained without --keep-tasks" in cli(*command, "--keep-tasks").out
    assert "1 done" in cli(*command).out


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Starts this shell script, with the command as its arguments, in place of metamix-zoo."""

    def install(script):
        (tmp_path / "python").write_text(f"#!/bin/sh\nshift 2\n{script}\n")
        (tmp_path / "python").chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))

    return install


def test_a_file_in_the_logs_place_needs_overwrite(cli, stand_in, tmp_path):
    stand_in('echo "ran $1"')
    log = tmp_path / "runs/logs" / f"{RUN}.log"
    log.parent.mkdir(parents=True)
    log.write_text("my notes")
    status, out, _ = cli("sweep", "none_der_synthetic")
    assert status == 1 and "--overwrite" in out and log.read_text() == "my notes"
    assert cli("sweep", "none_der_synthetic", "--overwrite").status == 0
    assert cli("sweep", "none_der_synthetic").status == 0
    assert log.read_text().count("ran train") == 2 and log.read_text().count("--overwrite") == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_slot_never_trains_on_the_cpu(cli, tiny_options, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # the runs find none
    status, out, _ = cli("sweep", "none_der_synthetic", "--seeds=3", *tiny_options, *QUICK)
    assert status == 1 and "no device cuda" in out and "0 done, 2 left, 1 failed" in out
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["logs"]


def test_a_card_that_cannot_be_used_does_not_use_up_the_queue(stand_in, tmp_path):
    refusal = "echo 'Error: torch 2.14 cannot use the GPU (no kernel image)'; exit 1"
    stand_in(f'if [ "$CARD" = old ]; then {refusal}; fi; echo "ran $1"')
    jobs = plan(["none_der_synthetic"], 4, SweepOptions(tmp_path / "runs"))
    slots = [local.Slot({"CARD": card}, on_gpu=True) for card in ("old", "new")]
    assert local.run_jobs(jobs, slots, lambda: False, print) == {}
    assert all("ran train" in job.log.read_text() for job in jobs)


def test_the_runs_of_a_killed_sweep_save_and_end(tiny_options, tmp_path):
    command = ["sweep", "none_der_synthetic", *tiny_options, f"--set={ENDLESS}", *QUICK]
    log = tmp_path / "runs/logs" / f"{RUN}.log"
    with subprocess.Popen([sys.executable, "-m", "metamix_zoo", *command], cwd=tmp_path) as sweep:
        while sweep.poll() is None and not (log.is_file() and "steps on cpu" in log.read_text()):
            time.sleep(0.1)
        sweep.kill()
    with FileLock(tmp_path / "runs" / RUN / ".lock", timeout=120):
        assert "Paused at step" in log.read_text()


def test_failures_do_not_stop_the_other_runs(cli, finished_run, tiny_options, tmp_path):
    (tmp_path / "empty").mkdir()
    notes = tmp_path / "runs/at_der_synthetic.demo-seed0/notes.txt"
    notes.parent.mkdir(parents=True)
    notes.write_text("mine")
    good = shutil.copytree(finished_run, tmp_path / "runs/metamix_der_synthetic.demo-seed0")
    recipes = ["at_der_synthetic", "none_der_cifar10", "metamix_der_synthetic"]
    status, out, err = cli("sweep", *recipes, *tiny_options, *QUICK, "--data-dir=empty")
    assert status == 1 and "Error: 2 of 3 runs failed" in err
    occupied, without_data, scored, _ = out.splitlines()
    assert "is not empty" in occupied and "failed: cifar10 is not in" in without_data
    assert scored.endswith("done") and (good / "results/test-contrast-limit12.json").is_file()
    assert list(notes.parent.iterdir()) == [notes]


def test_sigterm_saves_and_starts_nothing_more(cli, tiny_options, tmp_path):
    signal_once_training(tmp_path / "runs/logs" / f"{RUN}.log", signal.SIGTERM)
    status, out, _ = cli(
        "sweep", "none_der_synthetic", "--seeds=2", *tiny_options, f"--set={ENDLESS}", *QUICK
    )
    assert status == 128 + signal.SIGTERM
    assert "paused at step" in out and "not started" in out and "0 failed" in out
    assert steps(tmp_path / "runs" / RUN) > 0


@pytest.mark.parametrize("seconds", [0, 0.5])
def test_the_time_limit_is_not_a_failure(cli, tiny_options, seconds):
    options = [*tiny_options, f"--set={ENDLESS}", *QUICK, f"--time-limit={seconds}"]
    status, out, _ = cli("sweep", "none_der_synthetic", "--seeds=2", *options)
    assert status == 0 and "0 done, 2 left, 0 failed" in out


def test_a_slurm_job_requeues_only_after_it_has_saved(tiny, tmp_path):
    pytest.importorskip("submitit")
    assignments = (*(f"{key}={value}" for key, value in tiny.items()), ENDLESS)
    (job,) = plan(["none_der_synthetic"], 1, SweepOptions(tmp_path, assignments))
    steps_at_requeue = []
    before = signal.signal(signal.SIGUSR2, lambda *_: steps_at_requeue.append(steps(job.folder)))
    try:
        signal_once_training(job.log, signal.SIGUSR2)
        SlurmTask(job, deadline=time.time() + 300, on_gpu=False)()
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert steps_at_requeue == [steps(job.folder)] and steps(job.folder) > 0


@pytest.fixture
def slurm_commands(tmp_path, monkeypatch):
    """Makes scripts of these names the only programs on PATH."""
    pytest.importorskip("submitit")
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))

    def install(**scripts):
        for name, script in {"srun": "", "squeue": "", **scripts}.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)

    return install


def test_queued_runs_are_not_submitted_twice(cli, slurm_commands, tmp_path):
    command = ["sweep", "none_der_synthetic", "--seeds=3", "--slurm", "--jobs=2"]
    slurm_commands(sbatch='/bin/cat "$1" > sent; echo Submitted batch job 7')
    cli(*command, "--dry-run")
    assert not (tmp_path / "sent").exists()
    assert "Slurm job 7_2" in cli(*command, "--sbatch=partition=gpu", "--sbatch=time=30").out
    sent = (tmp_path / "sent").read_text().splitlines()
    for option in ("array=0-2%2", "partition=gpu", "time=30", "requeue", "gpus-per-node=1"):
        assert f"#SBATCH --{option}" in sent
    slurm_commands(sbatch="echo Submitted batch job 8", squeue="echo 7_0; echo 7_2")
    assert [line.split()[-1] for line in cli(*command).out.splitlines()[:3]] == ["7_0", "8", "7_2"]


PLUGIN = """
import torch
import metamix_zoo
from metamix_zoo.learners.der import DarkExperienceReplay

@metamix_zoo.register_learner("my_der")
class Mine(DarkExperienceReplay):
    pass

@metamix_zoo.register_dataset("my_noise", tasks=2)
def noise(folder, size, *, draw: int = 0):
    random = torch.Generator().manual_seed(draw)
    images = torch.randint(256, (48, 3, size, size), dtype=torch.uint8, generator=random)
    examples = [(image, row % 4) for row, image in enumerate(images)]
    return list("abcd"), examples[:32], examples[32:]
"""


def test_a_plugin_reaches_a_slurm_job_and_its_commands(slurm_commands, tiny_options, tmp_path):
    """In processes of their own, where nothing but the option can have loaded the plug-in."""

    def python(*arguments):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()

    (tmp_path / "my parts.py").write_text(PLUGIN)
    slurm_commands(sbatch="echo Submitted batch job 7")
    options = ["--plugin=my parts.py", "--grid=data.draw=5", "--corruptions=none", *tiny_options]
    on_slurm = ["--slurm", "--sbatch=gpus-per-node=0"]
    python("-m", "metamix_zoo", "sweep", "none_my_*_my_noise.demo", *options, *on_slurm)
    (submitted,) = (tmp_path / "runs/logs/slurm").glob("*_submitted.pkl")
    node = "task = pickle.load(open(sys.argv[1], 'rb')).function; task()"
    python("-c", f"import pickle, sys; {node}; assert task.job.state() == 'done'", submitted)
    assert (tmp_path / "runs/none_my_der_my_noise.demo-draw=5-seed0/results").is_dir()


def test_slurm_trouble_is_one_line(refused, slurm_commands, monkeypatch):
    command = ["sweep", "none_der_synthetic", "--slurm"]
    assert "login node" in refused(*command)
    slurm_commands(sbatch="echo 'invalid partition' >&2; exit 1")
    assert "invalid partition" in refused(*command)
    monkeypatch.setitem(sys.modules, "submitit", None)
    assert "pip install submitit" in refused(*command)


@pytest.mark.parametrize(
    ("given", "dropped", "gpu"),
    [
        ("exclusive", None, True),
        ("cpus-per-gpu=6", "cpus_per_task", True),
        ("tres-per-task=cpu=6", "cpus_per_task", True),
        ("--mem-per-cpu=2G", "mem", True),
        ("mem-per-gpu=2G", "mem", True),
        ("no-requeue", "requeue", True),
        ("gres=scratch:10,gpu:a100:1", "gpus_per_node", True),
        ("gres=scratch:10", None, True),
        ("gres=shard:2", "gpus_per_node", True),
        ("gpus=10", "gpus_per_node", True),
        ("gpus-per-task=1", "gpus_per_node", True),
        ("gpus-per-socket=1", "gpus_per_node", True),
        ("tres-per-task=gres/gpu=1", "gpus_per_node", True),
        ("gpus-per-node=0", "gpus_per_node", False),
        ("gres=gpu:0", "gpus_per_node", False),
        ("gres=none", "gpus_per_node", False),
    ],
)
def test_sbatch_options_replace_the_defaults_they_conflict_with(given, dropped, gpu):
    options = sbatch_options([given])
    assert sbatch_options([]).keys() - options.keys() == {dropped} - {None}
    assert asks_for_gpu(options) == gpu


@pytest.mark.parametrize("sbatch", ["gpus-per-node=0", "partition=gpu"])
def test_a_slurm_job_with_a_gpu_insists_on_it(cli, slurm_commands, stand_in, tmp_path, sbatch):
    slurm_commands(sbatch="echo Submitted batch job 7")
    cli("sweep", "none_der_synthetic", "--slurm", f"--sbatch={sbatch}")
    (submitted,) = (tmp_path / "runs/logs/slurm").glob("*_submitted.pkl")
    stand_in("")
    pickle.loads(submitted.read_bytes()).function()
    log = (tmp_path / "runs/logs" / f"{RUN}.log").read_text()
    assert log.count("--device=cuda") == (2 if sbatch == "partition=gpu" else 0)
