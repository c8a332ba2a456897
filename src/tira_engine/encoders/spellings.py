"""What other tools and people call our encoders."""

import re

from tira_engine.core.names import simplified
from tira_engine.encoders.registry import ENCODERS

# Those that differ from our name, or from the repository's, by more than case and punctuation.
_OTHER_NAMES = {
    "uni2": ("uni_v2", "mahmood-uni2"),
    "conch": ("conch_v1", "mahmood-conch", "conch_ViT-B-16"),
    "midnight": ("midnight12k",),
}


def our_name(name: str) -> str | None:
    """Our name for an encoder, given as any tool spells it or by its repository on the hub."""
    wanted = simplified(re.sub(r"(?i)^hf[-_]hub:", "", name))
    for spec in ENCODERS.values():
        if wanted in map(simplified, (spec.name, *_OTHER_NAMES.get(spec.name, ()))):
            return spec.name
    # Several encoders may be cut from one repository's weights. The first is the whole network.
    for spec in ENCODERS.values():
        if wanted in map(simplified, (spec.weights.repo, spec.weights.repo.partition("/")[2])):
            return spec.name
    return None
