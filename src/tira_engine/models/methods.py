"""The one list of methods. To add one, write its `MilNetwork` in a file and name it here.

Networks are named as text, so that listing the methods does not import PyTorch.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note

if TYPE_CHECKING:
    from tira_engine.models.mil import MilNetwork

# Each class is called with the width of the features and the number of tasks.
_NETWORKS = {
    "tira": "tira:TiraNetwork",
    "abmil": "tira:Abmil",
    "clam": "baselines.clam:Clam",
    "transmil": "baselines.transmil:TransMil",
    "ilra": "baselines.ilra:Ilra",
    "cascade": "baselines.cascade:Cascade",
}
METHODS = tuple(_NETWORKS)


def build_network(method: str, width: int, tasks: int, *, biology: bool) -> "MilNetwork":
    """An untrained network of one fold. TIRA without a `biology` vector to attend by is ABMIL."""
    if method not in _NETWORKS:
        text = f"This version has no method '{method}'. Upgrade napari-tira."
        raise TiraError(Note("unknown_method", text, method=method))
    place = _NETWORKS["abmil" if method == "tira" and not biology else method]
    network: MilNetwork = resolve_name(f"tira_engine.models.{place}")(width, tasks)
    return network
