"""What users do with timm's own resnet18."""

import copy
import io

import pytest
import torch
from torch import nn
from torchvision.models.feature_extraction import create_feature_extractor

from metamix_zoo import create_model, evaluate
from metamix_zoo.zoo.checkpoint import is_as_stored

IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model(finished_run):
    return create_model(finished_run)


def features(model):
    return model.forward_features(IMAGES).mean((2, 3))


@pytest.mark.parametrize("classes", [3, 6])
def test_a_new_fc_has_no_mask_names_or_tasks(model, classes):
    model.seen[0] = False
    model.fc = nn.Linear(model.fc.in_features, classes)
    torch.testing.assert_close(model(IMAGES), model.fc(features(model)))
    assert model.class_names == model.tasks == []


def test_a_model_with_the_old_head_copied_into_a_new_one_scores_the_same(model):
    options = {"corruptions": "none", "quiet": True, "check_scaling": False}
    expected, head = evaluate(model, **options)["clean"], model.fc.state_dict()
    model.reset_classifier(6)
    model.fc.load_state_dict(head)
    assert evaluate(model, "synthetic", **options)["clean"]["class_il"] == expected["class_il"]


def test_a_fine_tuned_state_dict_loads_again(model, finished_run):
    model.fc = nn.Linear(model.fc.in_features, 3)
    again = create_model(finished_run, num_classes=3)
    again.load_state_dict(model.state_dict())
    torch.testing.assert_close(again(IMAGES), model(IMAGES))


def test_the_children_but_the_last_give_the_features(model):
    torch.testing.assert_close(nn.Sequential(*[*model.children()][:-1])(IMAGES), features(model))


def test_other_layers_on_the_same_weights_are_not_the_stored_model(model, finished_run):
    assert is_as_stored(model) and is_as_stored(model.train())
    model.act1 = nn.Identity()
    assert not is_as_stored(model)
    assert not is_as_stored(create_model(finished_run, global_pool="max"))


def test_no_head_and_no_pooling_give_the_maps(model, finished_run):
    maps = model.forward_features(IMAGES)
    model.reset_classifier(0, "")
    torch.testing.assert_close(model(IMAGES), maps)
    bare = create_model(finished_run, num_classes=0, global_pool="")
    torch.testing.assert_close(bare(IMAGES), maps)


def test_other_pooling_keeps_the_trained_head(model, finished_run):
    changed = create_model(finished_run, global_pool="max")
    expected = model.fc(model.forward_features(IMAGES).amax((2, 3)))
    torch.testing.assert_close(changed(IMAGES), expected)
    assert changed.class_names == model.class_names


def test_torch_hub_takes_timms_options():
    options = {"source": "local", "num_classes": 7, "drop_path_rate": 0.5}
    model = torch.hub.load(".", "metamix_der_cifar10", **options)
    assert model(IMAGES).shape == (2, 7)
    assert model.layer4[1].drop_path.drop_prob == 0.5


def test_intermediates_and_torchvisions_extractor_are_the_layers_outputs(model):
    outputs = []
    hook = model.layer3.register_forward_hook(lambda _, __, output: outputs.append(output))
    logits = model(IMAGES)
    hook.remove()
    found = model.forward_intermediates(IMAGES, indices=[3], intermediates_only=True)
    torch.testing.assert_close(found, outputs)
    extracted = create_feature_extractor(model, ["layer3", "fc"])(IMAGES)
    torch.testing.assert_close(extracted, {"layer3": outputs[0], "fc": logits})


def test_gradient_checkpointing_gives_the_same_gradients(model):
    def gradients():
        return torch.autograd.grad(model.train()(IMAGES).sum(), list(model.parameters()))

    expected = gradients()
    model.set_grad_checkpointing()
    torch.testing.assert_close(gradients(), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("size", [(20, 20), (32, 32), (100, 70)])
def test_any_precision_at_any_size(model, dtype, size):
    images = torch.rand(2, 3, *size)
    expected = model(images)
    torch.testing.assert_close(
        model.to(dtype)(images.to(dtype)).float(), expected, atol=0.1, rtol=0
    )


def test_it_can_be_copied_and_pickled(model):
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    for other in (copy.deepcopy(model), torch.load(file, weights_only=False)):
        torch.testing.assert_close(other(IMAGES), model(IMAGES))
        assert other.class_names == model.class_names and other.mixer is not None
