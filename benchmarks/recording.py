"""Writing down what a benchmark measured, and on what."""

import json
import os
from pathlib import Path
from typing import Any


def hardware() -> str:
    import torch

    info = Path("/proc/cpuinfo")
    names = (
        [line.partition(": ")[2] for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"{os.cpu_count()} cores of {next(iter(names), 'an unknown processor')}, {device}, torch {torch.__version__}"


def save_result(name: str, result: dict[str, Any]) -> None:
    """Print a result, and write it to `benchmarks/results`."""
    rounded = json.loads(json.dumps(result), parse_float=lambda text: round(float(text), 2))
    print(store_result(name, rounded))


def store_result(name: str, result: Any) -> str:
    text = json.dumps(result, indent=1) + "\n"
    (Path(__file__).parent / "results" / f"{name}.json").write_text(text)
    return text
