import copy
import json
import re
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
from metamix_zoo.markdown import plain
from metamix_zoo.publish.hub_card import hub_card
from metamix_zoo.publish.release import collect
from metamix_zoo.recipe.compose import parse_overrides
from metamix_zoo.zoo.index import model_scores
from tools import cards
from tools.ablation import ablation_tables
from tools.leaderboard import PICTURE, Leaderboard

ODD_NAMES = ["<b>", "=1+1", "a|b_c", "two\nlines\n```\n---", "it's $(x) `y`", "é😀\x7f\x1b[0m"]
MARKDOWN = MarkdownIt("commonmark").enable("table")


def commands_in(card):
    (block,) = (token for token in MARKDOWN.parse(ModelCard(card).text) if token.info == "sh")
    return [shlex.split(line)[1:] for line in block.content.splitlines()]


def test_committed_pages_are_current():
    assert not list(cards.outdated(CHECKOUT)), "run: python -m tools.cards"


def test_listed_scores_are_those_of_the_readme():
    scores = model_scores()
    picks = rows_of(CHECKOUT / "README.md", "_cifar")
    picks = {row[0].split("`")[1]: row[1:] for row in picks if len(row) == 5}
    assert picks.keys() & scores.keys()
    for name in picks.keys() & scores.keys():
        assert picks[name] == [
            f"{score[s]:.2f}" for s in ("class_il", "task_il") for score in scores[name]
        ]


def test_the_published_card_has_the_figures_and_reproduces_them(finished_run, cli, tmp_path):
    original = finished_run.rename(tmp_path / "original")
    cli("eval", original, *QUICK_EVAL, "--seed=3")
    (path,) = (original / "results").iterdir()
    results, card = json.loads(path.read_text()), hub_card(collect(original), "org/name")
    figures = [results[k][s] for k in ("clean", "robust") for s in ("class_il", "task_il")]
    listed = ModelCard(card).data.eval_results
    assert [figure.metric_value for figure in listed] == pytest.approx(figures, abs=0.005)
    assert all("Synthetic data" in figure.metric_name for figure in listed)

    assert [cli(*command).status for command in commands_in(card)] == [0, 0]
    assert header_of(tmp_path / "run")["sha256"] == header_of(original)["sha256"]
    assert (
        json.loads((tmp_path / "run/results" / path.name).read_text())["robust"]
        == results["robust"]
    )


def test_the_base_model_is_a_repo_id_however_the_backbone_was_named(finished_run):
    release = collect(finished_run)
    for name in ("timm/a.b", "timm/a.b@main", "hf-hub:timm/a.b", "hf-hub:timm/a.b@main"):
        release.model.config["recipe"]["model"]["pretrained"] = name
        assert ModelCard(hub_card(release, "a/b")).data.base_model == "timm/a.b"


def test_the_model_index_has_only_a_finished_runs_own_scores(finished_run):
    paused = finished_run / "tasks/01"
    history = json.loads((finished_run / "training.json").read_text())
    write_document(paused / "training.json", history | {"steps": header_of(paused)["steps"]})
    for run in (finished_run, paused):
        results = metamix_zoo.evaluate(run, corruptions="none", limit=12, quiet=True)
        write_document(run / "results/test-all.json", results)
    assert len(ModelCard(hub_card(collect(finished_run), "a/b")).data.eval_results) == 2
    card = ModelCard(hub_card(collect(paused), "a/b"))
    assert "model-index" not in card.content and "Unfinished: step 4 of 12" in card.text

    scored = finished_run / "results/test-all.json"
    edit_json(scored, lambda results: results["data"].update(fingerprint="other"))
    card = ModelCard(hub_card(collect(finished_run), "a/b"))
    assert "model-index" not in card.content and "not the model's own test set" in card.text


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


def test_a_plug_ins_run_has_a_card_without_the_plug_in(finished_run):
    release = collect(finished_run)
    release.model.config["recipe"]["learner"] = {"name": "my_er", "gamma": 2}
    card = hub_card(release, "org/name")
    assert "--plugin" in commands_in(card)[0] and 'name = "my_er"\ngamma = 2' in card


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
    (folder / "docs").mkdir()
    (folder / "docs/method.md").touch()
    (folder / "README.md").write_text("top\n<!-- results:start -->\nold\n<!-- results:end -->\nend")
    return folder


@pytest.fixture
def commit(checkout, finished_run):
    """Commits made-up results under the name of a real recipe."""
    scored = metamix_zoo.evaluate(finished_run, corruptions="fog", severities=1, limit=12)
    trained = json.loads((finished_run / "training.json").read_text())

    def write(name, seed, robust, zoo_name=None):
        recipe = metamix_zoo.load_recipe(name, {"train.seed": seed}).to_document()
        results, history = copy.deepcopy(scored), copy.deepcopy(trained)
        sha256 = f"{name} {seed} {robust}"
        results["model"].update(recipe=recipe, sha256=sha256)
        results["data"].update(limit=None, name=recipe["data"]["name"])
        results["corruptions"].update(names=TEST, severities=[1, 2, 3, 4, 5])
        results["robust"].update(class_il=robust, task_il=robust + 40)
        levels = {str(n): {"class_il": robust + 3 - n, "task_il": 50} for n in range(1, 6)}
        results["by_corruption"] = dict.fromkeys(TEST, results["robust"] | {"by_severity": levels})
        history["recipe"] = recipe
        run = folder = checkout / "results" / f"{name}-seed{seed}"
        if zoo_name:
            run = checkout / "metamix_zoo/zoo/weights" / zoo_name
            folder = run / "results"
            entry = {zoo_name: {"sha256": sha256}}
            edit_json(run.parents[1] / "index.json", lambda index: index["models"].update(entry))
        folder.mkdir(parents=True)
        (folder / "test-all.json").write_text(json.dumps(results))
        (run / "training.json").write_text(json.dumps(history))
        return folder

    return write


def rows_of(page, word):
    lines = page.read_text("utf-8").splitlines()
    return [line.strip("| ").split(" | ") for line in lines if line[:1] == "|" and word in line]


def test_cards_follow_the_results(checkout, commit):
    best, worse = "augmix_plus_cifar100.in1k", "augmix_der_cifar100.in1k"
    commit(best, 0, 30.0, best)
    commit(best, 0, 50.0)  # the same seed before it was bundled
    commit(best, 1, 32.0)
    commit(best, 2, 34.0)
    commit(worse, 0, 20.0, worse)
    cards.write_cards(checkout)
    readme, card = checkout / "README.md", checkout / "MODEL_CARD.md"
    text = readme.read_text("utf-8")
    assert text.startswith("top\n") and text.endswith("-->\nend") and "\nold\n" not in text
    assert "not comparable" in text and not rows_of(card, "The paper's")
    (pick,) = rows_of(readme, "augmix")
    assert (pick[0], pick[2], pick[4]) == (f"`{best}`", "30.00", "70.00")
    first, second = rows_of(card, "augmix")
    assert (first[1], first[4], first[6]) == ("seed 0", "32.00 ± 2.00", "72.00 ± 2.00")
    assert second[4] == "20.00"
    assert all((checkout / link).is_file() for link in re.findall(r"\((.*?)\)", first[2]))
    curve = Leaderboard(checkout).picture().curves[worse]
    assert [curve[severity].mean for severity in range(1, 6)] == [22, 21, 20, 19, 18]
    assert not cards.outdated(checkout)

    commit("none_der_cifar100.paper", 0, 25.0, "earlier_name.paper")
    assert set(cards.outdated(checkout)) == {"README.md", "MODEL_CARD.md", PICTURE}
    cards.write_cards(checkout)
    assert rows_of(card, "none_der")[0][1] == "seed 0, as `earlier_name.paper`"
    assert rows_of(card, "The paper's MetaMix")[0][4] == "26.05"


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
    was, now = ablation_tables(tmp_path)["ablation"].splitlines()[2:]
    assert "| 3 | 20.00 ± 10.00 / 40.00 ± 20.00 |" in was
    assert now.endswith("| +2.00 ± 1.00 / +4.00 ± 2.00 over a |")
    write("new", 3, 5)
    with pytest.raises(ZooError, match="same seeds"):
        ablation_tables(tmp_path)
    write("old", 3, 5, "test")
    with pytest.raises(ZooError, match="held-out"):
        ablation_tables(tmp_path)


def test_partial_results_and_missing_markers_are_refused(checkout, commit):
    results = commit("none_der_cifar10.in1k", 0, 50.0) / "test-all.json"
    (checkout / "README.md").write_text("no markers")
    with pytest.raises(ZooError, match="results:start"):
        cards.write_cards(checkout)
    edit_json(results, lambda document: document["data"].update(limit=100))
    with pytest.raises(ZooError, match="whole benchmark"):
        cards.write_cards(checkout)
