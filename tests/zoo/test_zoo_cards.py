import copy
import json
import shlex
import shutil

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from zoo_fixtures import CHECKOUT, EMPTY_INDEX, QUICK_EVAL, edit_json, header_of

import metamix_zoo
from metamix_zoo import ZooError
from metamix_zoo.corruptions.names import TEST
from metamix_zoo.files import write_document
from metamix_zoo.publish.hub_card import hub_card
from metamix_zoo.publish.markdown import plain
from metamix_zoo.publish.release import collect
from metamix_zoo.recipe.compose import parse_overrides
from tools import cards
from tools.ablation import ablation_table

ODD_NAMES = ["<b>", "=1+1", "a|b_c", "two\nlines\n```\n---", "it's $(x) `y`", "é😀\x7f\x1b[0m"]
MARKDOWN = MarkdownIt("commonmark").enable("table")


def commands_in(card):
    (block,) = (token for token in MARKDOWN.parse(ModelCard(card).text) if token.info == "sh")
    return [shlex.split(line)[1:] for line in block.content.splitlines()]


@pytest.mark.parametrize("page", cards.PAGES)
def test_committed_pages_are_current(page):
    remedy = "run: python -m tools.cards"
    assert (CHECKOUT / page).read_text("utf-8") == cards.generated(CHECKOUT, page), remedy


def test_the_published_card_has_the_figures_and_reproduces_them(finished_run, cli, tmp_path):
    original = finished_run.rename(tmp_path / "original")
    cli("eval", original, *QUICK_EVAL, "--seed=3")
    (path,) = (original / "results").iterdir()
    results, card = json.loads(path.read_text()), hub_card(collect(original), "org/name")
    figures = [results[k][s] for k in ("clean", "robust") for s in ("class_il", "task_il")]
    listed = ModelCard(card).data.eval_results
    assert [figure.metric_value for figure in listed] == pytest.approx(figures, abs=0.005)
    assert all("not comparable" in figure.metric_name for figure in listed)

    assert [cli(*command).status for command in commands_in(card)] == [0, 0]
    assert header_of(tmp_path / "run")["sha256"] == header_of(original)["sha256"]
    assert (
        json.loads((tmp_path / "run/results" / path.name).read_text())["robust"]
        == results["robust"]
    )


def test_class_names_stay_text(finished_run):
    release = collect(finished_run)
    tasks = [ODD_NAMES[:2], ODD_NAMES[2:4], ODD_NAMES[4:]]
    release.model.class_names = ODD_NAMES
    release.model.config["recipe"]["data"]["tasks"] = tasks
    card = hub_card(release, "org/name")

    assert ModelCard(card).data.library_name == "metamix-zoo"
    assert "<b>" not in MARKDOWN.render(card)
    listed = MARKDOWN.parse(card)[-1].content
    assert [json.loads(line) for line in listed.splitlines()] == tasks
    (train,) = commands_in(card)
    settings = [train[place + 1] for place, word in enumerate(train) if word == "--set"]
    assert parse_overrides(settings)["data.tasks"] == tasks
    assert "<th>&lt;b&gt;a|*b*_c</th>" in MARKDOWN.render(f"| {plain('<b>a|*b*_c')} |\n|---|")


def test_publish_refuses(finished_run, refused):
    for repo in ("name", "org/a+b", "org/a@main", "org/a--b"):
        assert repo in refused("publish", finished_run, "--repo", repo, "--dry-run")
    history, arguments = finished_run / "training.json", ("--repo=a/b", "--dry-run")
    edit_json(history, lambda document: document.update(note=str(finished_run)))
    assert "local path" in refused("publish", finished_run, *arguments)
    edit_json(history, lambda document: document.update(steps=1))
    assert "not of these weights" in refused("publish", finished_run, *arguments)


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    (folder / "metamix_zoo/zoo").mkdir(parents=True)
    (folder / "metamix_zoo/zoo/index.json").write_text(EMPTY_INDEX)
    shutil.copy(CHECKOUT / "MODEL_CARD.md", folder)
    for shared in ("docs", "results/ablation"):
        shutil.copytree(CHECKOUT / shared, folder / shared)
    (folder / "README.md").write_text("top\n<!-- results:start -->\nold\n<!-- results:end -->\nend")
    return folder


@pytest.fixture
def commit(checkout, finished_run):
    """Commits made-up results under the name of a real recipe."""
    scored = metamix_zoo.evaluate(finished_run, corruptions="fog", severities=1, limit=12)
    trained = json.loads((finished_run / "training.json").read_text())

    def write(name, seed, robust, gpu=False, overrides=None):
        settings = {"train.seed": seed, **(overrides or {})}
        recipe = metamix_zoo.load_recipe(name, settings).to_document()
        results, history = copy.deepcopy(scored), copy.deepcopy(trained)
        results["model"].update(recipe=recipe, sha256=f"{name} {seed}")
        results["data"]["limit"], results["hardware"]["gpu"] = None, gpu
        results["corruptions"].update(names=TEST, severities=[1, 2, 3, 4, 5])
        results["robust"].update(class_il=robust, task_il=robust + 40)
        history["recipe"] = recipe
        history["log"] |= {"m": [0.25, 0.3, 0.4321], "w1": [0.33, 0.6543]}
        folder = checkout / "results" / f"{name}-seed{seed}"
        folder.mkdir(parents=True)
        (folder / "test-all.json").write_text(json.dumps(results))
        (folder / "training.json").write_text(json.dumps(history))
        return folder

    return write


def test_cards_follow_the_results(checkout, commit):
    commit("metamix_der_cifar100.in1k", 0, 30.0)
    commit("augmix_der_cifar100.in1k", 0, 31.5)
    cards.write_cards(checkout)
    readme, card = ((checkout / page).read_text("utf-8") for page in ("README.md", "MODEL_CARD.md"))
    assert readme.startswith("top\n") and readme.endswith("-->\nend") and "\nold\n" not in readme
    (row,) = (line for line in readme.splitlines() if "metamix_der" in line)
    assert "30.00 / 70.00" in row and "26.05 / 66.43" in row and "not comparable" in row
    assert "-1.50 / -1.50" in card and "ended at 0.654" in card and "fixed mean of 0.2" in card
    absent = ["No `.paper` run", "scored on a GPU", "No run used", "one seed", "not been shown"]
    assert all(statement in card for statement in absent)
    assert cards.generated(checkout, "MODEL_CARD.md") == card

    shutil.rmtree(checkout / "results")
    for seed in range(3):
        printed = {"augmentation.max_m": 1}
        commit("metamix_der_miniimagenet.paper", seed, 20.0 + 2 * seed, True, printed)
        commit("augmix_der_miniimagenet.paper", seed, 19.0)
    card = cards.generated(checkout, "MODEL_CARD.md")
    assert "22.00 ± 2.00 / 62.00 ± 2.00" in card and "at most 1 (the paper's printed" in card
    assert "ended at 0.432" in card and "AugMix: +3.00 ± 2.00 / +3.00 ± 2.00 points" in card
    runs = [line for line in card.splitlines() if line.startswith("| [`metamix_der")]
    assert [line.split(" | ")[3] for line in runs] == [
        f"{n}.00 / {n + 40}.00" for n in (20, 22, 24)
    ]
    assert "metamix_der" not in cards.generated(checkout, "README.md")
    assert not any(statement in card for statement in absent)


def test_the_ablation_pairs_runs_by_seed(tmp_path):
    folder = tmp_path / "results/ablation"
    folder.mkdir(parents=True)
    (folder / "rows.toml").write_text('old.about = "was"\nnew = {about = "is", controls = ["old"]}')

    def write(name, seed, robust, split="validation"):
        scores = {"class_il": robust, "task_il": 2 * robust}
        results = {"model": {"recipe": {"train": {"seed": seed}}}, "data": {"split": split}}
        write_document(
            folder / f"{name}-seed{seed}.json", results | {"clean": scores, "robust": scores}
        )

    for seed, (old, new) in enumerate([(10, 11), (30, 32), (20, 23)]):
        write("old", seed, old)
        write("new", seed, new)
    was, now = ablation_table(tmp_path).splitlines()[2:]
    assert "| 3 | 20.00 ± 10.00 / 40.00 ± 20.00 |" in was
    assert now.endswith("| +2.00 ± 1.00 / +4.00 ± 2.00 over a |")
    write("new", 3, 5)
    with pytest.raises(ZooError, match="same seeds"):
        ablation_table(tmp_path)
    write("old", 3, 5, "test")
    with pytest.raises(ZooError, match="held-out"):
        ablation_table(tmp_path)


def test_a_bundled_run_counts_once(checkout, commit):
    zoo = checkout / "metamix_zoo/zoo"
    folder, name = commit("none_der_cifar10.in1k", 0, 50.0), "none_der_cifar10.in1k"
    bundled = shutil.copytree(folder, zoo / "weights" / name / "results")
    shutil.move(bundled / "training.json", bundled.parent)
    edit_json(zoo / "index.json", lambda i: i.update(models={name: {"sha256": f"{name} 0"}}))
    assert f"| `{name}` | bundled (seed 0) | 1 |" in cards.generated(checkout, "README.md")


def test_partial_results_and_missing_markers_are_refused(checkout, commit):
    results = commit("none_der_cifar10.in1k", 0, 50.0) / "test-all.json"
    (checkout / "README.md").write_text("no markers")
    with pytest.raises(ZooError, match="results:start"):
        cards.write_cards(checkout)
    edit_json(results, lambda document: document["data"].update(limit=100))
    with pytest.raises(ZooError, match="whole benchmark"):
        cards.write_cards(checkout)
