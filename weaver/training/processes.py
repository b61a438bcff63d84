"""One process, or the several that torchrun started."""

import inspect
import os
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from lightning.fabric import Fabric


def process_count() -> int:
    return int(os.environ["WORLD_SIZE"]) if "LOCAL_WORLD_SIZE" in os.environ else 1


def is_first_process() -> bool:
    """Whether this is the process that prints and writes."""
    return process_count() == 1 or os.environ["RANK"] == "0"


def own_device(device: torch.device) -> torch.device:
    """Under torchrun, each process has the GPU of its rank on the machine."""
    several = device.type == "cuda" and process_count() > 1
    return torch.device("cuda", int(os.environ["LOCAL_RANK"])) if several else device


def launch(device: torch.device) -> "Fabric":
    """Lightning's handle on the device, joined to the other processes if there are any."""
    # Importing Lightning takes seconds, which bad input should not have to wait for.
    from lightning.fabric import Fabric
    from lightning.fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
    from lightning.fabric.strategies import DDPStrategy

    if process_count() == 1:
        devices = [device.index or 0] if device.type == "cuda" else 1
        return Fabric(accelerator=device.type, devices=devices, plugins=LightningEnvironment())
    on_this_machine = int(os.environ["LOCAL_WORLD_SIZE"])
    # The constant buffers are as large as the series, too large to send at every step. Torch renamed the switch.
    renamed = "forward_sync_buffers" in inspect.signature(torch.nn.parallel.DistributedDataParallel).parameters
    no_buffer_sync: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
    fabric = Fabric(
        accelerator=device.type,
        devices=on_this_machine,
        num_nodes=process_count() // on_this_machine,
        strategy=DDPStrategy(**no_buffer_sync),
        plugins=TorchElasticEnvironment(),
    )
    fabric.launch()
    return fabric
