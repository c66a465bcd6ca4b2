"""Sweeps with real processes, and Slurm with stand-ins for its commands."""

import json
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import pytest

import metamix_zoo
from metamix_zoo.sweep.job import Options
from metamix_zoo.sweep.plan import plan
from metamix_zoo.sweep.slurm import SlurmTask, sbatch_options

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
    results["model"]["sha256"] = "0" * 64
    for content in (json.dumps(results), "{"):
        path.write_text(content)
        assert "not scored" in cli(*command, "--corruptions=none").out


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
    (job,) = plan(["none_der_synthetic"], 1, Options(tmp_path, assignments))
    steps_at_requeue = []
    before = signal.signal(signal.SIGUSR2, lambda *_: steps_at_requeue.append(steps(job.folder)))
    try:
        signal_once_training(job.log, signal.SIGUSR2)
        SlurmTask(job, deadline=time.time() + 300)()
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


def test_slurm_trouble_is_one_line(refused, slurm_commands, monkeypatch):
    command = ["sweep", "none_der_synthetic", "--slurm"]
    assert "login node" in refused(*command)
    slurm_commands(sbatch="echo 'invalid partition' >&2; exit 1")
    assert "invalid partition" in refused(*command)
    monkeypatch.setitem(sys.modules, "submitit", None)
    assert "pip install submitit" in refused(*command)


def test_sbatch_options_replace_the_defaults_they_conflict_with():
    assert "gpus_per_node" not in sbatch_options(["gres=gpu:a100:1"])
    assert "gpus_per_node" not in sbatch_options(["gpus-per-node=0"])
    assert "mem" not in sbatch_options(["--mem-per-cpu=2G"])
    assert sbatch_options(["exclusive"])["exclusive"] is True
