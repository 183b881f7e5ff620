"""Each way of running a model, on each GPU, against transformers on the CPU."""

import pytest
import torch

from sayso.runtime import check_runtime
from tests.backends.checks import opened
from tests.runtime.plain import Plain
from tests.tiny import tiny_checkpoint

DEVICES = [
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")),
    pytest.param(
        "mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an Apple GPU")
    ),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ["llama", "gemma2", "lfm2", "t5"])
def test_a_gpu_matches_the_cpu(device, architecture, tmp_path):
    reference = Plain(tiny_checkpoint(tmp_path, architecture))
    for precision in ("fp32", "auto", "fp16"):
        runtime = opened(tmp_path, "auto", precision, device)
        assert (runtime.info.name, runtime.info.device) == ("torch", device)
        check_runtime(runtime, reference, 1e-3 if precision == "fp32" else 0.1)
