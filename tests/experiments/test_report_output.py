"""Reports of one real result, and of edited copies whose figures the tests choose."""

import base64
import copy
import csv
import io
import itertools
import json
import random
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt
from PIL import Image

import metamix_zoo
from metamix_zoo.corruptions.names import TEST
from metamix_zoo.publish.release import collect
from metamix_zoo.report import curves, gallery, sources
from metamix_zoo.report import tables as formats
from metamix_zoo.report.classes import Confusion, mistakes
from metamix_zoo.report.grouping import group_results
from metamix_zoo.report.result import Result
from metamix_zoo.report.sources import FoundResults
from metamix_zoo.report.tables import make_tables
from metamix_zoo.report.write import write_report
from metamix_zoo.zoo.hub import HubId


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(html.replace("<wbr>", ""))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def real(_finished_run):
    return metamix_zoo.evaluate(_finished_run, limit=6, severities="1,5", device="cpu", quiet=True)


@pytest.fixture
def edited(real):
    """The real results with other values at paths such as "data/limit"."""

    def edit(changes=None, seed=0):
        results = copy.deepcopy(real)
        for path, value in {"model/recipe/train/seed": seed, **(changes or {})}.items():
            *parents, last = path.split("/")
            target = results
            for key in parents:
                target = target[key]
            target[last] = copy.deepcopy(value)
        return results

    return edit


def save(path, results):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results))
    return path


def grouped(*documents, histories=None):
    histories = histories or [None] * len(documents)
    paths = (Path(f"{number}.json") for number in range(len(documents)))
    return group_results(map(Result.parse, paths, documents, histories))[0]


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_page_is_whole_by_itself(cli, finished_run, real, tmp_path):
    save(finished_run / "results/test.json", real)
    assert cli("report", finished_run).status == 0
    page = Page((tmp_path / "report/report.html").read_text("utf-8"))
    assert all(link.startswith(("data:", "#")) for link in page.links) and "script" not in page.tags
    text = " ".join(page.texts)
    for words in ("accuracy matrix", "corruption and severity", "forgetting over tasks"):
        assert words in text
    for words in (
        "m in training",
        "w in training",
        "Synthetic data",
        "sample of 6",
        "model.width=2",
    ):
        assert words in text
    assert f"{real['robust']['task_il']:.2f}" in page.texts
    plots = [path.suffix for path in (tmp_path / "report/plots").iterdir()]
    strips = [link.partition(",")[2] for link in page.links if link.startswith("data:image/png")]
    images = [Image.open(io.BytesIO(base64.b64decode(png))) for png in strips]
    assert len({image.tobytes() for image in images if image.height == gallery.SIZE}) == 19
    assert plots.count(".pdf") == plots.count(".png") == len(images) - 19


def test_the_gallery_shows_what_corrupt_returns():
    last_tile = np.array(Image.open(io.BytesIO(gallery.strip("fog"))))[:, -32:]
    expected = metamix_zoo.corrupt(gallery.scene(), "fog", 5)[0].permute(1, 2, 0)
    assert (last_tile == expected.numpy()).all()


def test_means_and_spreads_match_numpy_in_any_order(edited):
    generator = random.Random(0)
    for _ in range(10):
        scores = {
            lr: [generator.uniform(0, 100) for _ in range(generator.randint(2, 5))]
            for lr in (0.1, 0.2, 0.3)
        }
        documents = [
            edited({"model/recipe/train/lr": lr, "robust/class_il": score}, seed)
            for lr in scores
            for seed, score in enumerate(scores[lr])
        ]
        documents += generator.sample(documents, 2)  # named twice, counted once
        generator.shuffle(documents)
        tables = make_tables(grouped(*documents))[:1]
        rows = csv_rows(formats.comma_separated(tables))
        ranked = sorted(scores, key=lambda lr: -np.mean(scores[lr]))
        for lr, mean, spread in zip(ranked, rows[::2], rows[1::2], strict=True):
            assert mean["method"] == f"metamix_der_synthetic.demo (lr={lr})"
            assert int(mean["seeds"]) == len(scores[lr])
            assert float(mean["robust"]) == pytest.approx(np.mean(scores[lr]), abs=1e-4)
            assert float(spread["robust"]) == pytest.approx(np.std(scores[lr], ddof=1), abs=1e-4)
        best = f"{np.mean(scores[ranked[0]]):.2f}"
        assert re.findall(r"\*\*(.*?)\*\*", formats.markdown(tables)) == [best]
        assert re.findall(r"\\textbf{(.*?)}", formats.latex(tables)) == [best]


def test_tables_have_the_papers_columns(real):
    tables = make_tables(grouped(real))
    header = (
        "Gauss Shot Impulse Defocus Glass Motion Zoom Snow Frost Fog Bright Contrast Elastic "
        "Pixel JPEG Avg"
    )
    assert header.replace(" ", " | ") in formats.markdown(tables)
    latex = formats.latex(tables)
    assert header.replace(" ", " & ") in latex
    assert r"\multicolumn{3}{c}{Noise}" in latex and r"\cmidrule(lr){4-6}" in latex
    task_il = csv_rows(formats.comma_separated(tables))[1]
    for name in TEST:
        expected = real["by_corruption"][name]["task_il"]
        assert float(task_il[name]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        {"model/recipe/protocol": "in1k"},
        {"model/recipe/learner/buffer_size": 3000},
        {"model/trained_on/train_fingerprint": "other"},
        {"model/steps": 5},
        {"corruptions/source": "released"},
        {"corruptions/table": "64"},
        {"corruptions/severities": [1]},
        {"corruptions/names": ["fog"]},
        {"corruptions/seed": 1},
        {"data/name": "cifar10"},
        {"data/split": "validation"},
        {"data/fingerprint": "other"},
        {"data/limit": None},
        {"tasks": [[0, 1, 2], [3, 4, 5]]},
        {"tasks": [[2, 3], [0, 1], [4, 5]]},
    ],
    ids=str,
)
def test_unlike_results_get_tables_and_captions_of_their_own(edited, change):
    groups = grouped(edited(), edited(change, seed=1))
    assert [len(group.rows) for group in groups] == [1, 1]
    assert len({table.title + table.notes for table in make_tables(groups)}) == 4


def test_seeds_that_shuffle_the_classes_are_one_row(edited):
    shuffled = {"model/recipe/data/shuffle_classes": True}
    (group,) = grouped(edited(shuffled), edited(shuffled | {"tasks": [[5, 0], [1, 3], [2, 4]]}, 1))
    assert [len(row.results) for row in group.rows] == [2]


def test_in1k_figures_are_marked_in_every_format(edited):
    results = edited(
        {"model/recipe": metamix_zoo.load_recipe("none_der_cifar100.in1k").to_document()}
    )
    for render in (formats.markdown, formats.comma_separated, formats.latex):
        assert render(make_tables(grouped(results))).count("not comparable with published") == 2


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("augmix_der_cifar100.paper", {"augmentation.js_weight": 3}, None),
        ("none_der_cifar100.paper", {"learner.buffer_size": 3000}, None),
        ("none_der_cifar100.paper", {"learner.buffer_size": 2000}, "buffer_size changed"),
        ("none_der_cifar100.paper", {"train.epochs": 100}, "train.epochs changed"),
        ("none_finetune_cifar100.paper", {}, None),
        ("augmix_der_miniimagenet.paper", {}, "unknown origin"),
        ("none_der_folder.paper", {}, "Outside the paper's data"),
    ],
)
def test_only_the_papers_conditions_are_called_comparable(edited, name, changes, words):
    recipe = metamix_zoo.load_recipe(name, changes).to_document()
    notes = make_tables(grouped(edited({"model/recipe": recipe})))[0].notes
    assert ("by the paper's protocol" in notes) == (words is None) != ("not comparable" in notes)
    assert words is None or words in notes


def test_a_score_on_other_images_is_not_the_test_score(edited):
    own, other = make_tables(grouped(edited({"data/fingerprint": "other"}), edited()))[::2]
    assert "test images (" in own.notes and "not the test" not in own.title + own.notes
    assert "test images (" not in other.notes and "not the test score" in other.title


def test_extensions_are_seeds_only_of_one_parent(edited, tmp_path):
    extension = {"model/recipe/data/name": "folder", "model/recipe/data/tasks": [["a"], ["b"]]}
    for seed, parent in enumerate(["a" * 64, "a" * 64, "b" * 64]):
        results = edited(extension | {"model/sha256": str(seed)}, seed)
        results["model"].pop("extends", None)  # as 0.3.2 wrote them
        save(tmp_path / f"old/{seed}/results/test-all.json", results)
        save(tmp_path / f"alone/{seed}.json", results)
        config = {"format_version": 3, "recipe": results["model"]["recipe"]}
        save(tmp_path / f"old/{seed}/config.json", config | {"extends": {"sha256": parent}})
        results["model"]["extends"] = {"sha256": parent}
        save(tmp_path / f"new/{seed}.json", results)

    def seeds(folder):
        (group,), _ = group_results(FoundResults([tmp_path / folder]).results)
        return {row.label.partition(" ")[2]: len(row.results) for row in group.rows}

    assert seeds("old") == seeds("new") == {"(extends=aaaaaaaa)": 2, "(extends=bbbbbbbb)": 1}
    assert list(seeds("alone").values()) == [1, 1, 1]


def test_other_models_join_the_tables_that_were_scored_alike(edited):
    foreign = {"model": {"name": "Net", "id": "1"}, "training": None, "robust/class_il": 99}
    documents = [
        edited({"robust/class_il": 10}),
        edited({"robust/class_il": 20, "model/recipe/learner/buffer_size": 3000}),
        edited({"robust/class_il": 15, "model/recipe/learner/buffer_size": 0}),
        edited(foreign),
        edited(foreign | {"seconds": 0}),  # the same model, scored again
        edited(foreign | {"data/fingerprint": "other"}),
    ]
    tables = {
        table.group.conditions.buffer_size: table for table in make_tables(grouped(*documents))[::2]
    }
    assert [row.label for row in tables[None].group.rows] == ["Net"]
    for buffer, scores, best in [(20, [15, 10, 99], "15.00"), (3000, [20, 15, 99], "20.00")]:
        rows = csv_rows(formats.comma_separated([tables[buffer]]))
        assert [float(row["robust"]) for row in rows] == scores
        assert rows[2]["method"] == "Net (training unknown)" and not rows[2]["training_minutes"]
        assert "unknown training" in rows[2]["notes"] and "has no buffer" in rows[2]["notes"]
        assert re.findall(r"\*\*(.*?)\*\*", formats.markdown([tables[buffer]])) == [best]


def test_a_grid_has_short_names_and_a_plot_for_each_setting(edited):
    grid = {
        "train/lr": [0.5, 0.02, 0.1],
        "train/weight_decay": [0.1, 0.2],
        "train/crop_padding": [1, 2],
        "augmentation/js_weight": [1.0, 2.0],
        "learner/buffer_size": [3000, 20],
    }
    documents = [
        edited(
            {f"model/recipe/{key}": value for key, value in zip(grid, values, strict=True)}
            | {"robust/class_il": 10 * values[0] + values[-1] / 100}
        )
        for values in itertools.product(*grid.values())
    ]
    groups = grouped(*documents)
    labels = {row.label for row in groups[0].rows}
    assert len(labels) == 24 and max(map(len, labels)) < 85
    notes = make_tables(groups)[0].notes
    assert all(f"{label} has augmentation.js_weight=" in notes for label in labels)
    plots = {plot.title: plot for group in groups for plot in curves.sweep_plots(group, groups)}
    assert len(plots) == 2 * len(grid)
    by_rate = plots["Robust Class-IL accuracy by train.lr"]
    assert by_rate.ticks == ["0.02", "0.1", "0.5"] and len(by_rate.curves) == 16
    lines = {tuple(round(y.mean, 6) for y in c.values()) for c in by_rate.curves.values()}
    assert lines == {(0.4, 1.2, 5.2), (30.2, 31, 35)}
    assert plots["Robust Class-IL accuracy by learner.buffer_size"].ticks == ["20", "3000"]


def test_tables_have_backward_transfer_and_cost_where_every_seed_does(edited):
    def run(seed, lr, transfer):
        changes = {"model/recipe/train/lr": lr, "training/seconds": 60 + 120 * seed}
        found = {"robust/backward_transfer": {"class_il": transfer, "task_il": None}}
        return edited(changes | (found if transfer else {}), seed)

    tables = make_tables(
        grouped(run(0, 0.1, -10), run(1, 0.1, -20), run(0, 0.2, -1), run(1, 0.2, 0))
    )
    whole, _, partial, _ = csv_rows(formats.comma_separated(tables[:1]))
    assert (whole["backward_transfer"], partial["backward_transfer"]) == ("-15.0000", "")
    assert whole["training_minutes"] == "2.0000" and "threads" in whole["notes"]
    assert ["BWT" in table.header for table in tables] == [True, False]


def test_a_plug_in_need_not_be_loaded(edited):
    mine = {"model/recipe/learner": {"name": "my_er", "buffer_size": 20, "gamma": 1}}
    (group,) = grouped(edited(), edited(mine), edited(mine | {"model/recipe/learner/gamma": 2}))
    assert sorted(row.label for row in group.rows)[1:] == [
        f"metamix_my_er_synthetic.demo (gamma={gamma})" for gamma in (1, 2)
    ]


def test_a_plug_ins_run_is_held_to_the_papers_protocol(edited):
    recipe = metamix_zoo.load_recipe("none_der_cifar10.paper").to_document()
    for buffer, words in [(500, "by the paper's protocol"), (5000, "buffer_size changed")]:
        mine = recipe | {"learner": {"name": "my_er", "buffer_size": buffer}}
        assert words in make_tables(grouped(edited({"model/recipe": mine})))[0].notes


def test_only_an_earlier_reports_plots_are_replaced(cli, refused, edited, tmp_path):
    source, plots = save(tmp_path / "a.json", edited({"classes": None})), tmp_path / "report/plots"
    assert cli("report", source).status == 0
    first = {path.name: path.read_bytes() for path in plots.iterdir()}
    pdf = plots / "1.0-class-il-accuracy-by-severity.pdf"
    assert first[pdf.name].startswith(b"%PDF") and Image.open(pdf.with_suffix(".png")).width > 600
    shutil.copy(pdf, plots / "2.0-of-an-earlier-report.pdf")
    shutil.copy(pdf, plots / "kept.pdf")
    (plots / "2.0-mine.pdf").write_text("mine")
    assert cli("report", source).status == 0
    assert {path.name for path in plots.iterdir()} == {*first, "kept.pdf", "2.0-mine.pdf"}
    assert all((plots / name).read_bytes() == content for name, content in first.items())
    pdf.write_text("mine")
    assert pdf.name in refused("report", source) and pdf.read_text() == "mine"


def test_confusions_are_pooled_by_class_name(edited):
    def classes(names, images, confusions):
        found = {"names": names, "images": images, "confusions": confusions}
        return {"classes": found | {"balanced_accuracy": 50}}

    first = classes(["cat", "dog", "eel"], [10, 4, 0], [[0, 1, 3], [1, 0, 1]])
    second = classes(["dog", "eel", "cat"], [4, 0, 10], [[2, 0, 5], [2, 1, 4]])
    groups = grouped(edited(first), edited(second, seed=1))
    confusion = Confusion.of(groups[0].rows[0])
    assert confusion.by_class() == [(0, "cat", 10, 40), (1, "dog", 4, 87.5)]
    assert confusion.pairs() == [("cat", "dog", 4), ("cat", "eel", 2), ("dog", "cat", 0.5)]
    assert confusion.plot().matrix[:2] == [[40, 40, 20], [12.5, 87.5, 0]]
    assert ["Balanced" in table.header for table in make_tables(groups)] == [True, False]


def test_a_folder_models_mistakes_are_shown_and_not_published(cli, tiny, tmp_path):
    generator, classes = np.random.default_rng(0), {}
    for name, number in itertools.product(("<i>a", "$b$ 鳥", "c"), range(10)):
        pixels = generator.integers(0, 256, (32, 32, 3), np.uint8)
        (tmp_path / "images" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / "images" / name / f"{number}.png")
        classes[pixels.tobytes()] = name
    settings = tiny | {"data.size": 32, "train.min_task_steps": 0}
    run = tmp_path / "run"
    metamix_zoo.train(
        "none_der_folder.demo", run, data_dir="images", overrides=settings, quiet=True
    )
    assert cli("eval", run, "--corruptions=none").status == 0
    (row,) = group_results(FoundResults([run]).results)[0][0].rows
    model, shown = metamix_zoo.create_model(run), mistakes(row)
    assert len(shown) == round(6 * (1 - row.score("class_il", "clean").mean / 100)) > 0
    for mistake in shown:
        pixels = np.array(Image.open(io.BytesIO(mistake.png)))
        best = model(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)[0].softmax(0).max(0)
        assert classes[pixels.tobytes()] == mistake.true != mistake.predicted
        assert mistake.predicted == model.class_names[best.indices]
        assert mistake.confidence == pytest.approx(100 * best.values.item(), abs=0.1)

    assert cli("report", run, "--out", run / "results").status == 0
    page = Page((run / "results/report.html").read_text("utf-8"))
    assert "<i>a" in page.texts and "i" not in page.tags
    assert all(any(base64.b64encode(m.png).decode() in link for link in page.links) for m in shown)
    shared = {"config.json", "model.safetensors", "training.json", "results/test-none.json"}
    assert set(collect(run).files) == shared
    shutil.rmtree(run / "test_images")
    assert not mistakes(row)


def test_curves_pool_the_seeds(edited):
    matrices = [[[90], [50, 80], [60, 20, 70]], [[70], [50, 60], [40, 40, 70]]]
    histories = [{"accuracy_matrix": {"class_il": matrix}} for matrix in matrices]
    (row,) = grouped(edited(), edited(seed=1), histories=histories)[0].rows
    assert curves.accuracy_matrix(row, "class_il") == [[80], [50, 70], [50, 30, 70]]
    forgetting = curves.over_tasks(row, "class_il", "forgetting")
    assert {task: point.mean for task, point in forgetting.items()} == {2: 30, 3: 35}
    severity = curves.by_severity(row, "task_il")
    robust = edited()["robust"]["task_il"]
    assert (severity[1].mean + severity[5].mean) / 2 == pytest.approx(robust)


def test_users_text_stays_text(cli, edited, tmp_path):
    names = ["<script>x</script>", "=1+1", "a|b_c", "$x$ & 5% {", r"[a](b) *c* \d", "鳥\x1b[2J\n"]
    for number, name in enumerate(names):
        save(tmp_path / f"in/{number}.json", edited({"model": {"name": name}, "training": None}))
    (tmp_path / "in/[red]\x1b[2J.json").write_text('{"format_version": 1, "model"')
    status, _, err = cli("report", "in")
    assert status == 0 and r"[red]\x1b[2J.json is damaged" in err
    files = {path.suffix: path.read_text("utf-8") for path in (tmp_path / "report").glob("*.*")}
    shown = {*names[:-1], r"鳥\x1b[2J\n"}
    for html in (files[".html"], MarkdownIt().enable("table").render(files[".md"])):
        assert shown <= set(Page(html).texts) and not {"script", "em"} & Page(html).tags
    assert {row["method"] for row in csv_rows(files[".csv"])} == shown - {"=1+1"} | {"'=1+1"}
    for text in (r"a\textbar{}b\_c", r"\$x\$ \& 5\% \{", r"{[}a{]}(b) {*}c{*} \textbackslash{}d"):
        assert f"\n{text} & 1 & " in files[".tex"]


def test_foreign_models_of_one_name_are_not_seeds(edited):
    (group,) = grouped(*(edited({"model": {"name": "Net"}, "clean/task_il": n}) for n in (1, 2)))
    assert [row.label for row in group.rows] == ["Net (0.json)", "Net (1.json)"]


def test_a_repeated_seed_is_counted_once_and_reported(edited):
    again = edited({"model/sha256": "other"})
    entries = [Result.parse(Path("a"), edited(), None), Result.parse(Path("b"), again, None)]
    (group,), repeats = group_results(entries)
    assert len(group.rows[0].results) == 1 and repeats == ["b repeats the settings and seed of a"]


def test_results_are_found_with_or_without_their_weights(finished_run, edited, tmp_path):
    good = save(finished_run / "results/good.json", edited())
    save(finished_run / "results/stale.json", edited({"model/sha256": "0" * 64}))
    for seed in (0, 1):
        folder = save(tmp_path / f"saved/seed{seed}/test-all.json", edited(seed=seed)).parent
        shutil.copy(finished_run / "training.json", folder)
    save(tmp_path / "saved/package.json", {"name": "other"})
    (tmp_path / "saved/loop").symlink_to(tmp_path)
    found = FoundResults([tmp_path, good])
    # The history that was copied beside seed 1 is seed 0's.
    assert [entry.history is not None for entry in found.results] == [True, True, False]
    assert len(found.left_out) == 1 and "stale.json is of other weights" in found.left_out[0]


def test_a_zoo_name_reports_its_bundled_or_published_results(finished_run, real, monkeypatch):
    save(finished_run / "results/test-all.json", real)
    monkeypatch.setattr(sources, "download", lambda _, file: finished_run / file)
    for home in (finished_run, HubId("org/name")):
        monkeypatch.setattr(sources, "locate", lambda _, home=home: home)
        (entry,) = FoundResults(["metamix_der_cifar100"]).results
        assert entry.document == real and entry.history["finished"]


def test_bad_sources_are_refused(refused, finished_run, edited, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "no runs or results" in refused("report", "empty")
    assert "empty/absent" in refused("report", "./empty/absent")
    assert "metamix-zoo eval" in refused("report", finished_run)
    assert "not a results file" in refused("report", finished_run / "config.json")
    for change, words in [
        ({"format_version": 99}, "upgrade"),
        ({"robust/task_il": float("nan")}, "not a results file"),
        ({"by_corruption/fog/by_severity": {}}, "not a results file"),
        ({"model/sha256": "0" * 64}, "other weights"),
    ]:
        assert words in refused("report", save(finished_run / "results/a.json", edited(change)))
    assert not (tmp_path / "report").exists()


def test_only_an_earlier_report_is_replaced(cli, refused, edited, tmp_path):
    clean_only = {"corruptions/names": [], "robust": None, "by_corruption": {}}
    source, out = save(tmp_path / "a.json", edited(clean_only)), tmp_path / "out"
    first = write_report([source], out).read_bytes()
    assert write_report([source], out).read_bytes() == first
    (out / "tables.csv").write_text("mine")
    assert "--overwrite" in refused("report", source, "--out", out)
    assert (out / "tables.csv").read_text() == "mine"
    assert cli("report", source, "--out", out, "--overwrite").status == 0
    assert csv_rows((out / "tables.csv").read_text())[0]["statistic"] == "mean"
