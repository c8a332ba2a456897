"""Turning the cards that earlier releases wrote into today's. No other code knows their forms.

Formats 1 to 3 are those of releases up to 0.4.0.
"""

from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter

from tira_engine.core.tissue import DEFAULT_TISSUES
from tira_engine.encoders.recipe import Recipe
from tira_engine.encoders.statement import as_read_today
from tira_engine.topology.names import DESCRIPTORS

FORMAT_VERSION = 4
Json = dict[str, Any]


def upgraded(card: Json) -> Json:
    """The content of a `model.json` or `tissue.json`, in today's format."""
    if card.get("tissue"):
        card = card | {"tissue": _tissue(card["tissue"])}
    if "tasks" in card:
        # Unless a card says otherwise, its networks have both outputs, even if TMB was not learnt.
        card = {"outputs": ("msi", "tmb")} | card
        card = _model(card) if card["format_version"] < 4 else card
    return card | {"format_version": FORMAT_VERSION}


def _tissue(tissue: Json) -> Json:
    """A card that lists no classes has the usual nine. The first ones had no range of scale."""
    classes = [asdict(one) for one in DEFAULT_TISSUES]
    return {"believable_shrink": (0.6, 1.45), "classes": classes} | tissue


def _model(card: Json) -> Json:
    training = card["training"]
    protocol = "paper" if _held_out_folds_guided(training) else "strict"
    changes = {
        "tasks": {name: _task(task) for name, task in dict(card["tasks"]).items()},
        "training": training | {"settings": training["settings"] | {"protocol": protocol}},
    }
    if foreign := card.get("foreign"):
        recipe = TypeAdapter(Recipe).validate_python(card["recipe"])
        changes["recipe"] = as_read_today(recipe, tuple(foreign["layouts"]))
    return card | changes


def _task(task: Json) -> Json:
    """A site's rule-out threshold was always fitted on patients' mean scores."""
    rule = dict(task).get("rule_out")
    return task | {"rule_out": rule | {"unit": "patient"}} if rule else task


def _held_out_folds_guided(training: Json) -> bool:
    """Held-out folds picked the epoch, and stage 1 saw their cohorts and outside measurements.

    So only a training that used none of the three was as strict as today's.
    """
    settings = dict(training["settings"])
    outside_targets = set(settings.get("targets", ())) - set(DESCRIPTORS)
    is_measured = settings.get("method") == "tira" and outside_targets
    return bool(settings.get("patience") or training["reference"] or is_measured)
