"""TIRA: MSI, TMB and other yes/no labels from H&E whole-slide images.

`__init__.pyi` lists the public API. Each name is imported on first use, since torch takes seconds.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
