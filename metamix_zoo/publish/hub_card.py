"""The model card that is published with a run."""

import json

import tomli_w
from huggingface_hub import EvalResult, ModelCardData

from metamix_zoo.corruptions.names import select
from metamix_zoo.data.sources import SOURCES
from metamix_zoo.evaluation.results import file_name
from metamix_zoo.evaluation.tables import SCENARIO_TITLES
from metamix_zoo.files import Document
from metamix_zoo.publish.markdown import bullets, code_block, plain, table
from metamix_zoo.publish.release import Release
from metamix_zoo.publish.statements import (
    accuracy,
    caveat,
    mixer_statement,
    paper_figures,
    setting_options,
)
from metamix_zoo.recipe.flat import as_options
from metamix_zoo.recipe.parts import part
from metamix_zoo.recipe.schema import OWN_DATA


def hub_card(release: Release, repo: str) -> str:
    model = release.model
    recipe = model.recipe
    parts = {
        "Augmentation": part("augmentation", recipe.augmentation["name"]),
        "Learner": part("learner", recipe.learner["name"]),
        f"Protocol `.{recipe.protocol}`": part("protocol", recipe.protocol),
    }
    names = [[model.class_names[label] for label in task] for task in model.tasks]
    sections = [
        f"---\n{_metadata(release, repo).to_yaml()}\n---",
        f"# {model.name}",
        f"A ResNet-18 that learned {sum(map(len, names))} classes in {len(names)} tasks, one after "
        "another, trained with metamix-zoo.",
        bullets(f"{kind}: {found['about']}." for kind, found in parts.items()),
        "## Use",
        code_block(
            "python",
            "import metamix_zoo",
            "",
            f'model = metamix_zoo.create_model("{repo}")',
            "logits = model(images)  # N x 3 x H x W RGB floats in [0, 1]; do not normalise",
        ),
        "## Results",
        _results(release),
        "## Reproduce",
        code_block("sh", *_commands(release)),
        "The recipe in full:",
        code_block("toml", tomli_w.dumps(recipe.to_document()).strip()),
        "## Limits",
        bullets(_limits(release)),
        "## Classes",
        "One line for each task, in the order of learning.",
        code_block("text", *(json.dumps(task, ensure_ascii=False) for task in names)),
    ]
    return "\n\n".join(sections) + "\n"


def _metadata(release: Release, repo: str) -> ModelCardData:
    recipe = release.model.recipe
    source = SOURCES.get(recipe.data.name)
    figures = [
        EvalResult(
            task_type="image-classification",
            dataset_type=source.repo if source else recipe.data.name,
            dataset_name=recipe.data.name,
            dataset_split=results["data"]["split"],
            dataset_config=file_name(results).removesuffix(".json"),
            metric_type="accuracy",
            metric_name=f"{kind} {title} accuracy ({caveat(recipe)})",
            metric_value=round(float(results[kind][scenario]), 2),
        )
        for results in release.results.values()
        for kind in ("clean", "robust")
        for scenario, title in SCENARIO_TITLES.items()
        if results[kind]
    ]
    return ModelCardData(
        model_name=repo.partition("/")[2],
        library_name="metamix-zoo",
        pipeline_tag="image-classification",
        tags=["continual-learning", "corruption-robustness"],
        datasets=[source.repo] if source else None,
        base_model=recipe.model.pretrained or None,
        eval_results=figures or None,
    )


def _results(release: Release) -> str:
    if not release.results:
        return "These weights have not been scored with `metamix-zoo eval`."
    model = release.model
    rows = [
        [
            plain(name),
            f"{results['data']['images']:,} {results['data']['split']}",
            _corruptions(results),
            accuracy([results["clean"]]),
            accuracy([results["robust"]]) if results["robust"] else "-",
            caveat(model.recipe),
        ]
        for name, results in release.results.items()
    ]
    text = "Accuracy in %, as Class-IL / Task-IL.\n\n"
    text += table(["File", "Images", "Corruptions", "Clean", "Robust", "Note"], rows)
    if model.recipe.augmentation["name"] in ("augmix", "metamix"):
        figures = paper_figures(model.name)
        if figures != "-":
            text += (
                f"\n\nWang et al. (CVPR 2023) report a robust accuracy of {figures} for this "
                "method, trained from scratch, over 15 corruptions and 5 severities."
            )
    return text


def _corruptions(results: Document) -> str:
    if not results["robust"]:
        return "none"
    used = results["corruptions"]
    severities = ",".join(map(str, used["severities"]))
    return f"{len(results['robust']['averaged'])} {used['source']}, severities {severities}"


def _commands(release: Release) -> list[str]:
    recipe, header = release.model.recipe, release.model.header
    if extension := release.model.config.get("extends"):
        train = ["metamix-zoo extend EARLIER_RUN IMAGE_FOLDER --out run"]
        train += as_options(extension["overrides"])
    else:
        train = [f"metamix-zoo train {recipe.name} --seed {recipe.train.seed} --out run"]
        train += ["--data-dir IMAGE_FOLDER"] if recipe.data.name == OWN_DATA else []
        train += setting_options(recipe)
    if header["steps"] < header["total_steps"]:
        train.append(f"--max-steps {header['steps']}")
    evaluations = [_eval_command(results) for results in release.results.values()]
    return [" ".join(train), *dict.fromkeys(evaluations)]


def _eval_command(results: Document) -> str:
    data, used = results["data"], results["corruptions"]
    groups = (g for g in ("all", "validation", "none") if list(select(g)) == used["names"])
    words = [
        "metamix-zoo eval run",
        f"--split {data['split']}",
        f"--corruptions {next(groups, ','.join(used['names']))}",
        f"--severities {','.join(map(str, used['severities']))}",
    ]
    if data["limit"]:
        words.append(f"--limit {data['limit']}")
    if used["seed"]:
        words.append(f"--seed {used['seed']}")
    if used["source"] == "released":
        words.append("--released-dir CIFAR_C_FOLDER")
    return " ".join(words)


def _limits(release: Release) -> list[str]:
    recipe, header = release.model.recipe, release.model.header
    size = recipe.data.size
    limits = [
        f"This is one run, of seed {recipe.train.seed}; its figures have no spread.",
        f"Images are resized to {size} x {size}. Every image gets one of the classes below, "
        "whatever it shows.",
        "Robust accuracy is to synthetic corruptions, not to adversarial attacks. Generated "
        "corruptions do not give the same scores as the released CIFAR-C arrays.",
    ]
    if header["steps"] < header["total_steps"]:
        limits.insert(0, f"Unfinished: step {header['steps']:,} of {header['total_steps']:,}.")
    if recipe.data.name == OWN_DATA:
        limits.append("The training images are the publisher's own and are not included.")
    if extension := release.model.config.get("extends"):
        limits.append(f"It extends {plain(extension['name'])} (sha256 {extension['sha256'][:12]}).")
    if mixer := mixer_statement(release.history):
        limits.append(
            f"The mixer's {mixer} This run alone does not show that the learned mixer beats "
            "fixed AugMix."
        )
    return limits
