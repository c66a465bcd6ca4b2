import multiprocessing
import warnings

import pytest
import torch

from metamix_zoo.devices import exact_float32, pick_device
from metamix_zoo.errors import ZooError

backends, cudnn = torch.backends, torch.backends.cudnn
OPERATIONS = [cudnn.conv, cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul]
OPERATIONS += [backends.mkldnn.conv, backends.mkldnn.rnn]
CALLERS = [
    "",
    "backends.fp32_precision = 'ieee'",
    "backends.fp32_precision = 'tf32'",
    "cudnn.fp32_precision = 'tf32'; cudnn.conv.fp32_precision = 'ieee'",
    "backends.mkldnn.conv.fp32_precision = 'bf16'; backends.cuda.matmul.fp32_precision = 'tf32'",
    "torch.set_float32_matmul_precision('medium')",
    "backends.cuda.matmul.allow_tf32 = cudnn.allow_tf32 = True",
    "cudnn.allow_tf32 = False; cudnn.deterministic = cudnn.benchmark = True",
]


def settings():
    """All that can be read, now and after a later change of the parent that some follow."""
    seen, own = [cudnn.benchmark, cudnn.deterministic, cudnn.enabled], backends.fp32_precision
    for backends.fp32_precision in ("ieee", "tf32", own):
        seen += [level.fp32_precision for level in (backends, cudnn, *OPERATIONS)]
        for read in (lambda: cudnn.allow_tf32, torch.get_float32_matmul_precision):
            try:
                seen.append(read())
            except RuntimeError:
                seen.append("mixed")
    return seen


def enter_and_leave(caller):
    exec(caller)
    before, deterministic = settings(), cudnn.deterministic
    for tune in (True, False):
        with pytest.raises(KeyError), exact_float32(torch.device("cuda"), tune=tune):
            assert {operation.fp32_precision for operation in OPERATIONS} == {"ieee"}
            assert not backends.cuda.matmul.allow_tf32
            assert cudnn.deterministic == deterministic
            assert cudnn.benchmark == (tune and not deterministic)
            raise KeyError
        assert settings() == before


@pytest.mark.parametrize("caller", CALLERS)
def test_float32_is_exact_inside_and_the_callers_settings_return(caller):
    # In a process of its own, since torch has no way back to its initial settings.
    process = multiprocessing.get_context("fork").Process(target=enter_and_leave, args=[caller])
    process.start()
    process.join()
    assert process.exitcode == 0


def test_a_product_on_the_cpu_keeps_all_of_its_bits():
    a, b = torch.rand(2, 256, 256, generator=torch.Generator().manual_seed(0))
    with backends.flags(fp32_precision="bf16"), exact_float32(torch.device("cpu")):
        assert (a @ b - a.double() @ b.double()).abs().max() < 1e-3


@pytest.mark.parametrize(
    "cause",
    [
        "The NVIDIA driver on your system is too old (found version 11040). Please update it",
        "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors",
    ],
)
def test_a_card_that_torch_cannot_use_gets_one_line(cause, monkeypatch, caplog, recwarn):
    def failing(*_, **__):
        warnings.warn("Found GPU0, which is of compute capability 7.0", stacklevel=1)
        raise RuntimeError(cause)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", failing)
    assert pick_device("auto").type == "cpu"
    with pytest.raises(ZooError) as refusal:
        pick_device("cuda")
    assert caplog.messages == [f"Using the CPU, since {refusal.value}"] and not recwarn
    assert cause[:40] in caplog.text and "pytorch.org" in caplog.text
    assert "\n" not in str(refusal.value)


def test_a_card_that_works_is_chosen_and_none_is_no_news(monkeypatch, caplog):
    monkeypatch.setattr(torch, "ones", lambda *_, **__: torch.tensor(1))
    for cards, expected in enumerate(["cpu", "cuda"]):
        monkeypatch.setattr(torch.cuda, "device_count", lambda cards=cards: cards)
        assert pick_device("auto").type == expected
    assert not caplog.messages


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cpu:", "cuda:01", "cuda:-1", "cuda:٣", ""])
def test_a_misspelt_device_is_refused(name):
    with pytest.raises(ZooError, match="unknown device"):
        pick_device(name)
