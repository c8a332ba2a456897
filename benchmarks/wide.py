"""Inputs that nothing was tuned on: other kinds of file, 80,000 tiles, large tables and regions."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import apart, seconds
from samples import COLON, huge, made, pixels, repeated


def variants(slides: Path, work: Path) -> list[Path]:
    """Each holds about 1,100 tiles."""
    import tifffile

    def stored(name: str, **options) -> Path:
        tags = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER", "metadata": None}
        return made(
            work / name,
            lambda path: tifffile.imwrite(
                path, pixels(slides / COLON)[:7500, 1000:9500], **tags, **options
            ),
        )

    about = "Aperio Image Library v12\r\n|AppMag = 20|MPP = 0.5"
    j2k = {
        "compression": "aperio_jp2000_rgb",
        "compressionargs": {"level": 38, "codecformat": "j2k"},
    }
    return [
        repeated(slides, work / "small-20x.svs", (7500, 7500)),
        repeated(slides, work / "small-40x.svs", (15_000, 15_000), zoom=2),
        stored("no-pyramid.tif", tile=(256, 256), compression="jpeg"),
        stored("strips.tif", rowsperstrip=16, compression="jpeg"),
        stored("jpeg-2000.svs", tile=(256, 256), description=about, **j2k),
    ]


def watched(slide: str, most_tiles: int | None) -> dict:
    """As the viewer calls it, with the encoder loaded."""
    import tira_engine as tira
    from tira_engine.bags.options import open_encoder
    from tira_engine.encoders.lookup import encoder_for

    model, options, times = (
        tira.load_model(),
        tira.EmbedOptions(max_tiles=most_tiles, use_cache=False),
        [],
    )
    open_encoder(encoder_for(model.card.recipe), options, print)
    started = time.perf_counter()
    watch = tira.Watch(on_provisional=lambda _: times.append(time.perf_counter() - started))
    tiling = tira.predict(slide, model, options, watch=watch).tiling
    figures = {"first_s": round(times[0], 1), "s": round(time.perf_counter() - started, 1)}
    return {"tiles": tiling.count, "of": tiling.total, **figures}


def large_result(slide: str, count: int, folder: str) -> dict:
    """All that follows the encoder, on the slide's own grid with a few tiles' features repeated."""
    from dataclasses import replace

    import tira_engine as tira
    from tira_engine.export import descriptor_table, qupath, report
    from tira_engine.tables.table import write_table

    model, few = tira.load_model(), tira.embed(slide, options=tira.EmbedOptions(max_tiles=256))
    xy_px = 224 * np.stack(np.divmod(np.arange(count), 357), axis=1)
    tiling = replace(few.tiling, count=count, total=count, xy_px=xy_px)
    bag, out, results = (
        replace(few, features=np.resize(few.features, (count, few.recipe.width)), tiling=tiling),
        Path(folder),
        [],
    )
    steps = {
        "score": lambda: results.append(tira.score_bag(bag, model)),
        "tiles.csv": lambda: write_table(results[0].to_frame(), out / "tiles.csv"),
        "GeoJSON": lambda: qupath.write_geojson(results[0], out / "a.geojson"),
        "report": lambda: report.write_report(results[0], out / "a.html"),
        "describe its tiles.csv": lambda: descriptor_table.describe_table(out / "tiles.csv"),
        "its GeoJSON as a region": lambda: tira.read_region(out / "a.geojson").holds(xy_px + 112.0),
    }
    return {name: round(seconds(step), 1) for name, step in steps.items()}


def large_tables(folder: str, patients: int) -> dict:
    import tira_engine as tira

    rng, path = np.random.default_rng(0), Path(folder, "table.csv")
    rows = (f"P{n},{n % 2},{rng.random():.4f}" for n in range(patients))
    path.write_text("\n".join(["patient,label,prob", *rows]))
    cohort = tira.read_scores(path, tira.read_labels(path))
    return {"s": round(seconds(lambda: tira.evaluate({"model": cohort})), 1)}


def main(slides: Path, work: Path) -> None:
    command = [Path(sys.executable).with_name("tira"), "predict", "--no-cache"]
    with tempfile.TemporaryDirectory(dir=work) as out:
        for slide in variants(slides, work):
            call = [*command, slide, "--out", out]
            spent_s = seconds(lambda c=call: subprocess.run(c, capture_output=True, check=True))
            print(slide.name, f"command {spent_s:.1f} s;", apart(watched, slide, None), flush=True)
        slide = huge(slides, work)
        print(slide.name, apart(watched, slide, 256), flush=True)
        print("80,000 tiles:", json.dumps(apart(large_result, slide, 80_000, out)), flush=True)
        print("Evaluating 5,000 patients:", apart(large_tables, out, 5000))
