"""The fold networks, by the name that `--method` and `model.json` use."""

from tira_engine.errors import TiraError
from tira_engine.models.mil import MilNetwork
from tira_engine.models.tira import TiraNetwork


def build_network(method: str, width: int, *, biology: bool) -> MilNetwork:
    if method != "tira":
        raise TiraError(f"There is no method '{method}'. Choose tira.")
    return TiraNetwork(width, biology=biology)
