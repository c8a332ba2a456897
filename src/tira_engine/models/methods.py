"""The fold networks, by the name that `--method` and `model.json` use."""

from collections.abc import Callable

from tira_engine.core.errors import TiraError
from tira_engine.models.baselines.cascade import Cascade
from tira_engine.models.baselines.clam import Clam
from tira_engine.models.baselines.ilra import Ilra
from tira_engine.models.baselines.transmil import TransMil
from tira_engine.models.mil import MilNetwork
from tira_engine.models.tira import TiraNetwork

_BASELINES: dict[str, Callable[[int], MilNetwork]] = {
    "clam": Clam,
    "transmil": TransMil,
    "ilra": Ilra,
    "cascade": Cascade,
}


def build_network(method: str, width: int, *, biology: bool) -> MilNetwork:
    if method in ("tira", "abmil"):
        return TiraNetwork(width, biology=biology)
    if method not in _BASELINES:
        raise TiraError(f"This version has no method '{method}'. Upgrade napari-tira.")
    return _BASELINES[method](width)
