"""What a front end, such as the napari plugin, needs beyond the API of `tira_engine`.

`frontend.pyi` lists the names. Each is imported on first use, and none of them imports torch, so a
window can open at once. They follow the plugin's needs, and may change with a minor release.
"""

import lazy_loader

# The modules in the stub are named relative to the package, not to this file.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub("tira_engine", __file__)
