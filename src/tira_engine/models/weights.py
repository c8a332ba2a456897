"""A network's weights as a safetensors file, with its matrices in half precision."""

from pathlib import Path
from typing import TypeVar

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from tira_engine.models.card import damaged_model
from tira_engine.storage.files import writing

Net = TypeVar("Net", bound=nn.Module)


def finished(network: Net) -> Net:
    """Freeze a trained network, and round its matrices to the precision they are stored in.

    They are rounded here, and not on saving, so that the model evaluated is the model shipped.
    """
    for tensor in network.state_dict().values():
        if tensor.ndim > 1:
            tensor.copy_(tensor.half())
    return network.cpu().eval().requires_grad_(False)


def write_weights(network: nn.Module, path: Path) -> None:
    state = network.state_dict()
    stored = {key: (t.half() if t.ndim > 1 else t).contiguous() for key, t in state.items()}
    with writing(path) as draft:
        draft.write_bytes(save(stored))


def read_weights(network: Net, path: Path) -> Net:
    """Fill an untrained network from a file, and freeze it."""
    try:
        network.load_state_dict(load_file(path))
    except (SafetensorError, RuntimeError) as error:
        raise damaged_model(path, "is damaged, or does not fit the model's card.") from error
    if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
        raise damaged_model(path, "holds weights that are not finite. Train the model again.")
    return network.eval().requires_grad_(False)
