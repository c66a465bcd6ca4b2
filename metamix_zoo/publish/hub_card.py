"""The model card of a run, and the files that go to the Hub with it."""

import json

import tomli_w
from huggingface_hub import EvalResult, ModelCardData
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from metamix_zoo.corruptions.names import select
from metamix_zoo.data.benchmarks import SOURCES
from metamix_zoo.documents import Results, unfinished
from metamix_zoo.errors import ZooError
from metamix_zoo.evaluation.results import file_name, is_other_test
from metamix_zoo.evaluation.terminal import SCENARIO_TITLES, percent
from metamix_zoo.markdown import bullets, code_block, plain, table
from metamix_zoo.publish.release import Release
from metamix_zoo.recipe.comparability import caveats, changed_settings
from metamix_zoo.recipe.flat import as_options
from metamix_zoo.recipe.schema import OWN_DATA
from metamix_zoo.zoo.hub import HubId, parse_hub_id

CARD = "README.md"


def hub_card(release: Release, repo: str) -> str:
    model = release.model
    recipe = model.recipe
    names = [[model.class_names[label] for label in task] for task in model.tasks]
    sections = [
        f"---\n{_metadata(release, repo).to_yaml()}\n---",
        f"# {plain(recipe.name)}",
        *([f"**Unfinished: {progress}.**"] if (progress := unfinished(model.header)) else []),
        f"An image classifier that learned {sum(map(len, names))} classes in {len(names)} tasks, "
        "trained with metamix-zoo. Its name is AUGMENTATION\\_LEARNER\\_DATA.PROTOCOL.",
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
    is_paused, notes = unfinished(release.model.header), " ".join(caveats(recipe))
    source = SOURCES.get(recipe.data.name)
    figures = [
        EvalResult(
            task_type="image-classification",
            dataset_type=source.repo if source else recipe.data.name,
            dataset_name=recipe.data.name,
            dataset_split=results["data"]["split"],
            dataset_config=file_name(results).removesuffix(".json"),
            metric_type="accuracy",
            metric_name=f"{kind} {title} accuracy on {_images(results)}. {notes}",
            metric_value=round(float(score[scenario]), 2),
        )
        for results in release.results.values()
        # Leaderboards read this without the card's warnings.
        if not is_paused and not is_other_test(results)
        for kind, score in (("clean", results["clean"]), ("robust", results["robust"]))
        if score
        for scenario, title in SCENARIO_TITLES.items()
    ]
    return ModelCardData(
        model_name=repo.partition("/")[2],
        library_name="metamix-zoo",
        pipeline_tag="image-classification",
        tags=[
            "continual-learning",
            "corruption-robustness",
            *(["unfinished"] if is_paused else []),
        ],
        datasets=[source.repo] if source else None,
        base_model=recipe.model.pretrained.removeprefix("hf-hub:").partition("@")[0] or None,
        eval_results=figures or None,
    )


def _results(release: Release) -> str:
    if not release.results:
        return "These weights have not been scored with `metamix-zoo eval`."
    rows = [
        [
            plain(name),
            _images(results),
            _corruptions(results),
            *(
                " / ".join(percent(score[s] if score else None) for s in SCENARIO_TITLES)
                for score in (results["clean"], results["robust"])
            ),
        ]
        for name, results in release.results.items()
    ]
    about = (
        "Accuracy in %, as Class-IL / Task-IL. Class-IL chooses among all the classes learned, "
        "Task-IL among those of the image's own task."
    )
    figures = table(["File", "Images", "Corruptions", "Clean", "Robust"], rows, figures=2)
    return f"{about} {plain(' '.join(caveats(release.model.recipe)))}\n\n{figures}"


def _images(results: Results) -> str:
    data = results["data"]
    if is_other_test(results):
        return f"{data['images']:,} images, not the model's own test set and tasks"
    return f"{'a sample of ' * bool(data['limit'])}{data['images']:,} {data['split']} images"


def _corruptions(results: Results) -> str:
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
    elif (changes := changed_settings(recipe)) is None:
        train = ["metamix-zoo train RECIPE_BELOW.toml --plugin PLUGIN --out run"]
    else:
        train = [f"metamix-zoo train {recipe.name} --seed {recipe.train.seed} --out run"]
        train += as_options(changes)
    if recipe.data.name == OWN_DATA and not extension:
        train.append("--data-dir IMAGE_FOLDER")
    if unfinished(header):
        train.append(f"--max-steps {header['steps']}")
    evaluations = [
        _eval_command(results) for results in release.results.values() if not is_other_test(results)
    ]
    return [" ".join(train), *dict.fromkeys(evaluations)]


def _eval_command(results: Results) -> str:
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
    if "precision" in results.get("custom", ()):
        words.append(f"--precision {results['hardware']['precision']}")
    if used["source"] == "released":
        words.append("--released-dir CIFAR_C_FOLDER")
    return " ".join(words)


def _limits(release: Release) -> list[str]:
    recipe = release.model.recipe
    size = recipe.data.size
    limits = [
        f"This is one run, of seed {recipe.train.seed}; its figures have no spread.",
        f"Images are resized to {size} x {size}. Every image gets one of the classes below, "
        "whatever it shows.",
        "Robust accuracy is to synthetic corruptions, not to adversarial attacks. Generated "
        "corruptions do not give the same scores as the released CIFAR-C arrays.",
    ]
    if recipe.data.name == OWN_DATA:
        limits.append("The training images are the publisher's own and are not included.")
    if extension := release.model.config.get("extends"):
        limits.append(f"It extends the model whose sha256 begins {extension['sha256'][:12]}.")
    return limits


def repo_files(release: Release, repo: str) -> dict[str, bytes]:
    """All that is uploaded."""
    if parse_hub_id(repo) != HubId(repo):
        raise ZooError(f"--repo takes ORG/NAME, in letters, digits, '-', '_' and '.', not {repo!r}")
    try:
        validate_repo_id(repo)
    except HFValidationError as error:
        raise ZooError(str(error)) from error
    return {CARD: hub_card(release, repo).encode(), **release.files}
