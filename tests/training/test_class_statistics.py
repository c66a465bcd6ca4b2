import numpy as np
import pytest
import torch
from scipy import linalg, stats
from scipy.spatial import distance

from metamix_zoo import load_recipe
from metamix_zoo.data.split import everything
from metamix_zoo.data.synthetic import synthetic_dataset
from metamix_zoo.learners.class_statistics import ClassStatistics
from metamix_zoo.training.step import new_step


def examples(seed, count=600):
    torch.manual_seed(seed)
    labels = torch.randint(3, (count,))
    return torch.randn(count, 4) @ torch.randn(4, 4) + 3 * torch.randn(3, 4)[labels], labels


def statistics_of(features, labels, chunk=10_000):
    statistics = ClassStatistics(4, 4)
    for part in zip(features.split(chunk), labels.split(chunk), strict=True):
        statistics.add(*part)
    return statistics


@pytest.mark.parametrize("chunk", [1, 7, 600])
def test_the_head_gives_the_posterior_of_gaussians_however_examples_arrive(chunk):
    features, labels = examples(chunk)
    means = [features[labels == c].mean(0) for c in range(3)]
    covariance = np.cov((features - torch.stack(means)[labels]).T, bias=True)
    covariance = 0.9 * covariance + 0.1 * np.trace(covariance) / 4 * np.eye(4)
    densities = np.stack([stats.multivariate_normal(m, covariance).pdf(features) for m in means], 1)
    weight, bias = statistics_of(features, labels, chunk).head()
    posterior = (features @ weight.T + bias)[:, :3].softmax(1)
    assert posterior.numpy() == pytest.approx(densities / densities.sum(1, keepdims=True), abs=1e-3)


def test_the_cosine_head_ranks_by_whitened_angle_however_far_features_shrink():
    features, labels = examples(1)
    means = torch.stack([features[labels == c].mean(0) for c in range(3)])
    covariance = np.cov((features - means[labels]).T, bias=True)
    covariance = 0.9 * covariance + 0.1 * np.trace(covariance) / 4 * np.eye(4)
    whiten, centre = linalg.inv(linalg.sqrtm(covariance)), means.mean(0)
    apart = distance.cdist(*((x - centre).numpy() @ whiten for x in (features, means)), "cosine")
    weight, bias = statistics_of(features, labels).head(cosine=True)
    assert not weight[3].any()
    for kept in (1, 0.1):
        logits = (centre.lerp(features, kept) @ weight.T + bias)[:, :3]
        assert logits.argmax(1).tolist() == apart.argmin(1).tolist()


def test_a_folders_default_head_tells_apart_classes_on_a_line():
    torch.manual_seed(0)
    labels = torch.arange(600) % 3
    features = torch.randn(600, 4) + 5 * labels[:, None]
    cosine = load_recipe("metamix_plus_folder").learner["head"] == "cosine"
    weight, bias = statistics_of(features, labels).head(cosine=cosine)
    assert torch.equal((features @ weight.T + bias)[:, :3].argmax(1), labels)


def test_old_classes_follow_a_drift_that_is_seen_only_on_other_images():
    features, labels = examples(0)
    others, slope, shift = (
        3 * torch.randn(900, 4),
        torch.eye(4) + 0.3 * torch.randn(4, 4),
        torch.randn(4),
    )
    statistics, truth = (
        statistics_of(features, labels),
        statistics_of(features @ slope + shift, labels),
    )
    stale = (statistics.means - truth.means)[:3].norm()
    statistics.follow_drift(others, others @ slope + shift)
    assert (statistics.means - truth.means)[:3].norm() < 0.3 * stale


@pytest.mark.parametrize("head", ["cosine", "lda", "trained"])
def test_plus_publishes_the_head_that_is_asked_for(head, tiny):
    recipe = load_recipe("none_plus_synthetic", tiny | {"learner.head": head})
    learner = new_step(recipe, 6).learner
    expected = learner.model.fc.weight.clone()
    learner.model.seen.fill_(True)
    learner.begin_task(list(range(6)))
    learner.end_task(everything(synthetic_dataset().test)[:60])
    if head != "trained":
        expected, _ = learner.statistics.head(cosine=head == "cosine")
    published = learner.model.fc.weight
    torch.testing.assert_close(published / published.norm(), expected / expected.norm())
