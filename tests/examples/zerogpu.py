"""Importing this puts a process on ZeroGPU, as far as a machine with no GPU allows.

The `spaces` package is the real one: it fakes CUDA in the parent, packs the weights to disk, forks, and reads them
back in the child. Its scheduler is stood in for, and in the child "cuda" is the CPU.
"""

import os
import tempfile
import threading

import httpx
import torch
from torch.overrides import TorchFunctionMode

_folder = tempfile.mkdtemp()
os.environ |= {
    "SPACES_ZERO_GPU": "true",
    "SPACES_ZERO_DEVICE_API_URL": "unused",
    "ZEROGPU_OFFLOAD_DIR": f"{_folder}/tensors",
    "ZEROGPU_MMAP_AUTOPRUNE_PATTERN": f"{_folder}/*",  # by default it deletes weights from the hub's cache
}
os.O_DIRECT = 0  # it needs pinned memory
if not hasattr(torch._C, "_cuda_init"):  # what `spaces` needs, and a build for CPUs lacks
    torch.version.cuda, torch._C._cuda_init = "12.8", None
    torch.cuda._is_in_bad_fork = bool  # it must pickle, and give False


def _scheduler(request):
    return httpx.Response(200, json={"idle": True, "nvidiaIndex": 0, "nvidiaUUID": "", "allowToken": "a"})


class _CpuAsGpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.cuda:
            return args[0].clone()
        if function is torch.Tensor.pin_memory:
            return args[0]
        return function(
            *map(_on_cpu, args), **{name: _on_cpu(value) for name, value in (kwargs or {}).items()}
        )


def _on_cpu(value):
    return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value


def _start_gpu(_uuid):
    run = threading.Thread.run

    def run_on_gpu(thread):  # a mode holds for one thread
        with _CpuAsGpu():
            run(thread)

    threading.Thread.run = run_on_gpu
    torch.cuda.synchronize = lambda: None
    torch.cuda._initialized = True


from spaces import zero  # noqa: E402 - it reads all of the above as it is imported

zero.torch.init = _start_gpu
zero.client.api_client = lambda: zero.api.APIClient(
    httpx.Client(base_url="http://localhost", transport=httpx.MockTransport(_scheduler))
)
