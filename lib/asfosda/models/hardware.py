"""The device that a model runs on, and at which precision."""

from dataclasses import dataclass

import joblib
import numpy as np
import torch

from asfosda.errors import AsfosdaError
from asfosda.models import team


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    cores: int

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"


def find_hardware(device: str = "auto") -> Hardware:
    """CUDA when present, unless `device` says otherwise. Cores are those that a container or affinity mask allows."""
    gpus = torch.cuda.device_count()
    chosen = torch.device(("cuda" if gpus else "cpu") if device == "auto" else device)
    if chosen.type == "cuda" and (chosen.index or 0) >= gpus:
        raise AsfosdaError(f"The setting 'device' is {device!r}, but torch finds {gpus} GPUs. Use auto or cpu.")
    if team.size() > 1:
        chosen = torch.device(chosen.type)  # Each process of a team has chosen its own GPU.
    cores = joblib.cpu_count(only_physical_cores=True)
    torch.set_num_threads(min(torch.get_num_threads(), cores))
    return Hardware(chosen, cores)


def training_dtype(device: torch.device) -> torch.dtype:
    """Half precision on a GPU, and on a CPU that has instructions for bfloat16."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """A plain copy to a GPU waits for all earlier work. This does not, so a step is prepared during the last."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, dtype=dtype, enabled=dtype != torch.float32)
