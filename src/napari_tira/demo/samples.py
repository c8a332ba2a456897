"""The slides under File > Open Sample."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

import pooch
import requests
from napari.utils import progress
from qtpy.QtCore import QCoreApplication

from napari_tira.demo.synthetic import synthetic_slide
from napari_tira.layers.reader import LayerData, slide_layer
from tira_engine import TiraError
from tira_engine.frontend import cache_dir


@dataclass(frozen=True)
class PublicSlide:
    """An open-access slide of the TCGA Research Network, at the Genomic Data Commons."""

    name: str
    url: str
    md5: str

    def fetch(self) -> Path:
        """The slide on disk, downloaded at first use and checked against its checksum."""
        try:
            return Path(
                pooch.retrieve(
                    self.url, f"md5:{self.md5}", f"{self.name}.svs", cache_dir() / "samples"
                )
            )
        except requests.RequestException as error:
            raise TiraError(
                f"{self.name} could not be downloaded. Check the connection."
            ) from error
        except ValueError as error:
            raise TiraError(f"The download of {self.name} was damaged. Try again.") from error


_GDC = "https://api.gdc.cancer.gov/data"
MSI_SLIDE = PublicSlide(
    "TCGA-D5-6930",
    f"{_GDC}/c60a846f-6646-492f-802d-1bfb349d9303",
    "183ff3d962c27a7f53fd04bcc2b3cda0",
)
MSS_SLIDE = PublicSlide(
    "TCGA-A6-5667",
    f"{_GDC}/9fc46b76-6d18-4268-9254-7476ae14f0d2",
    "2a5ed1c50491b237828b6d97c1655def",
)


def synthetic_sample() -> list[LayerData]:
    return _sample(synthetic_slide)


def msi_sample() -> list[LayerData]:
    return _sample(MSI_SLIDE.fetch)


def mss_sample() -> list[LayerData]:
    return _sample(MSS_SLIDE.fetch)


def _sample(fetch: Callable[[], Path]) -> list[LayerData]:
    """Fetch and open a slide. napari waits for this call, so it keeps the window responding."""
    with ThreadPoolExecutor(1) as pool, progress(desc="Getting the sample slide"):
        future = pool.submit(lambda: slide_layer(fetch()))
        while not wait([future], timeout=0.02).done:
            QCoreApplication.processEvents()
        return [future.result()]
