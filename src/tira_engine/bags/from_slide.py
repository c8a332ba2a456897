"""From a slide to a bag, a field at a time, so that the work can be watched, stopped or resumed."""

import math
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from tira_engine.bags.bag import Bag, SlideSource, Tiling
from tira_engine.bags.options import EmbedOptions, open_encoder
from tira_engine.bags.views import Fields, embed_views
from tira_engine.core.arrays import Floats, Ints, Pixels
from tira_engine.core.errors import NotAssessableError, SlideError
from tira_engine.core.progress import OnProgress, Progress, quiet
from tira_engine.core.threads import map_ahead
from tira_engine.encoders.registry import EncoderSpec
from tira_engine.slides.fields import places_in_field, rows_among_fields
from tira_engine.slides.grid import Grid
from tira_engine.slides.opening import open_slide
from tira_engine.slides.order import balanced_order, sweeping_order
from tira_engine.slides.quality import Flaw
from tira_engine.slides.resolution import resolve
from tira_engine.slides.slide import Slide
from tira_engine.slides.survey import Survey, find_tissue, require_fine_enough
from tira_engine.slides.tiles import TileReader
from tira_engine.storage import cache
from tira_engine.storage.fingerprint import files_fingerprint

MAX_DAMAGED_SHARE = 0.1
_SAVE_EVERY_S = 5.0
# This many tiles come first from all over the slide. The encoder may use them to choose its
# precision, and neighbors would be too alike for that.
_VARIED_TILES = 64
_UNSEEN = -1


class SlideEmbedding:
    """The tiles of an open slide, in embedding order, and what is known of each so far."""

    def __init__(
        self, slide: Slide, spec: EncoderSpec, options: EmbedOptions, on_progress: OnProgress
    ) -> None:
        self._slide, self._spec, self._options = slide, spec, options
        self._on_progress = on_progress
        self._files = slide.files()
        self._files_were = files_fingerprint(self._files)
        self._source = self._identify()
        self._grid = self._source.grid
        survey = self._survey()
        self._reader = TileReader(
            slide,
            self._grid,
            survey.fill,
            spec.recipe.input_px,
            spec.resize,
            spec.tiles_across,
            survey.staining,
        )
        plane = slide.bounds_origin_px, slide.reading.stretch
        self._region = options.region and options.region.on_plane(*plane)
        self._cells = self._wanted_cells(survey.cells)
        self._fields = self._cells // spec.tiles_across
        self._places = places_in_field(self._cells, spec.tiles_across)
        self._flaws = np.full(len(self._cells), _UNSEEN, np.int8)
        self._features = np.zeros((len(self._cells), spec.width), np.float32)
        self._precisions: set[str] = set()
        self._entry = self._cache_entry("features", spec.recipe, options.precision)
        self._load_cached()

    def _identify(self) -> SlideSource:
        slide, recipe = self._slide, self._spec.recipe
        resolution = resolve(slide.path.name, slide.recorded, self._options.mpp)
        require_fine_enough(resolution.mpp, recipe.mpp, self._spec.max_upsampling)
        grid = Grid.over(slide.size, resolution.mpp, recipe.tile_um)
        self._on_progress(Progress("Reading the slide"))
        digest = cache.content_digest(self._files, remember=self._options.use_cache)
        return SlideSource.of(slide, digest, grid, resolution)

    def _require_unchanged(self) -> None:
        """Refuse a file that was replaced meanwhile, or two slides' tiles would be mixed."""
        if files_fingerprint(self._files) != self._files_were:
            raise SlideError(f"{self._slide.path.name} changed while it was read. Try again.")

    def _cache_entry(self, *key: object) -> cache.CacheEntry:
        return cache.CacheEntry(
            self._source.digest, self._grid.tile_px, *key, enabled=self._options.use_cache
        )

    def _survey(self) -> Survey:
        entry = self._cache_entry("tissue", self._grid.mpp, self._spec.recipe.follows_icc)
        for part in entry.parts():
            return Survey.from_arrays(part)
        # Trouble with the weights should show before any slow work.
        open_encoder(self._spec, self._options, self._on_progress)
        survey = find_tissue(self._slide, self._grid, self._on_progress)
        self._require_unchanged()
        entry.add(**survey.arrays())
        return survey

    def _wanted_cells(self, cells: Ints) -> Ints:
        if self._region is not None:
            cells = cells[self._region.holds(self._grid.centers_px(cells))]
            if not len(cells):
                raise NotAssessableError(
                    "empty_region",
                    "The region holds no tissue. Check that it was drawn on this slide.",
                )
        return cells[balanced_order(cells, self._options.seed, self._spec.tiles_across)]

    def _load_cached(self) -> None:
        position = self._grid.raster(self._cells, np.arange(len(self._cells)), empty=-1)
        for part in self._entry.parts():
            rows = position[tuple(part["cells"].T)].astype(np.int64)
            wanted = rows >= 0
            self._flaws[rows[wanted]] = part["flaws"][wanted]
            self._features[rows[wanted]] = part["features"][wanted]
            if (part["flaws"][wanted] == Flaw.NONE).any():
                self._precisions.add(str(part["precision"]))

    def _needed(self) -> int:
        """How many tiles of the embedding order must be read to get `max_tiles` usable ones."""
        usable = np.cumsum(self._flaws <= Flaw.NONE)
        limit = self._options.max_tiles or len(usable)
        return min(len(usable), int(np.searchsorted(usable, limit)) + 1)

    def _missing(self) -> Ints:
        return np.flatnonzero(self._flaws[: self._needed()] == _UNSEEN)

    def advance(self, sampled_tiles: int | None = _VARIED_TILES) -> Generator[int, None, None]:
        """Embed what is missing, yielding the length of the even sample whenever it grows.

        After `sampled_tiles`, unless that is None, the rest come as they are quickest to read.
        """
        try:
            while len(missing := self._missing()):
                limit = self._end_of_field(sampled_tiles or len(self._cells))
                rest = missing[missing >= limit]
                rest = rest[sweeping_order(self._fields[rest], by_row=self._slide.is_in_strips)]
                rows = np.concatenate([missing[missing < limit], rest])
                step_of = dict(zip(rows.tolist(), range(1, len(rows) + 1), strict=True))
                with closing(self._embed(rows)) as steps:
                    for row in steps:
                        self._on_progress(Progress("Embedding tiles", step_of[row], len(rows)))
                        if row < limit:
                            yield row + 1
        finally:
            if self._options.use_cache:
                cache.prune(cache.limit_bytes())

    def _end_of_field(self, tiles: int) -> int:
        """Round a number of tiles up, so that the last one's field is embedded whole."""
        last = self._fields[:tiles][-1]
        return int(np.flatnonzero((self._fields == last).all(axis=1))[-1]) + 1

    def _embed(self, rows: Ints) -> Generator[int, None, None]:
        encoder = open_encoder(self._spec, self._options, self._on_progress)
        reading: deque[Ints] = deque()
        unsaved: list[int] = []
        saved_at = time.monotonic()
        try:
            with closing(encoder.encode(self._usable_fields(rows, reading, unsaved))) as outputs:
                for output in outputs:
                    done = reading.popleft()
                    self._features[done] = output.reshape(-1, self._spec.width)[self._places[done]]
                    self._flaws[done] = Flaw.NONE
                    self._precisions.add(encoder.precision)
                    unsaved += done.tolist()
                    if time.monotonic() - saved_at > _SAVE_EVERY_S:
                        self._save(unsaved, encoder.precision)
                        saved_at = time.monotonic()
                    yield int(done[-1])
        finally:
            self._save(unsaved, encoder.precision)

    def _usable_fields(
        self, rows: Ints, reading: deque[Ints], unsaved: list[int]
    ) -> Iterator[Pixels]:
        """The pixels of each field that has sound tiles, noting those tiles' rows in `reading`."""
        starts = np.flatnonzero(np.diff(self._fields[rows], axis=0, prepend=-1).any(axis=1))
        judged = map_ahead(self._reader.judged_field, self._fields[rows[starts]])
        for group, (rgb, verdicts) in zip(np.split(rows, starts[1:]), judged, strict=True):
            flaws = np.array(verdicts)[self._places[group]]
            is_sound = flaws == Flaw.NONE
            self._flaws[group[~is_sound]] = flaws[~is_sound]
            # A failed read may be a passing fault of the disk or network, so it is not kept.
            unsaved += group[~is_sound & (flaws != Flaw.DAMAGE)].tolist()
            if rgb is not None and is_sound.any():
                reading.append(group[is_sound])
                yield rgb

    def _save(self, rows: list[int], precision: str) -> None:
        if rows:
            self._require_unchanged()
            self._entry.add(
                cells=self._cells[rows],
                flaws=self._flaws[rows],
                features=self._features[rows],
                precision=precision,
            )
            rows.clear()

    def seen(self) -> int:
        """How many tiles, from the start of the embedding order, have been read without a gap."""
        missing = self._missing()
        return int(missing[0]) if len(missing) else self._needed()

    def bag(self, name: str) -> Bag:
        """The bag so far, in reading order. It has only the `seen` tiles: an even sample."""
        self._require_unchanged()
        rows = np.arange(self.seen())
        rows = rows[np.lexsort(self._cells[rows].T[::-1])]
        flaws = self._flaws[rows]
        self._require_little_damage(flaws)
        kept, flawed = rows[flaws == Flaw.NONE], rows[flaws != Flaw.NONE]
        if not len(kept) and len(rows) == len(self._cells):
            raise NotAssessableError("all_flawed", "All of the tissue is blurred, folded or inked.")
        corners_px = self._grid.corners_px(self._cells)
        tiling = Tiling(
            count=len(kept),
            total=len(self._cells) - len(flawed),
            xy_px=corners_px[kept],
            tile_px=self._grid.tile_px,
            slide=self._source,
            flawed=np.column_stack([corners_px[flawed], self._flaws[flawed]]),
            is_region=self._region is not None,
            region=self._region,
            unread=corners_px[len(rows) :],
        )
        precision = "+".join(sorted(self._precisions))
        return Bag(name, self._features[kept], self._spec.recipe, tiling, precision)

    def _require_little_damage(self, flaws: Ints) -> None:
        damaged = int(np.sum(flaws == Flaw.DAMAGE))
        limit = MAX_DAMAGED_SHARE * len(flaws)
        variance = self._spec.tiles_across**2 * limit * (1 - len(flaws) / self._needed())
        # A provisional sample may pass the limit by chance, where the whole slide would not.
        if damaged > limit + 3 * math.sqrt(variance):
            raise SlideError(
                f"{self._slide.path.name} is damaged: {damaged} of {len(flaws)} tiles cannot be "
                "decoded. Copy it again, or scan it again."
            )

    def views(self, bag: Bag) -> Floats | None:
        """(V, N, width) features of random views of the bag's tiles, if any were asked for."""
        if not self._options.augmentation.views or bag.tiling.xy_px is None:
            return None
        cells, across = self._grid.cells_at(bag.tiling.xy_px), self._spec.tiles_across
        fields, rows = rows_among_fields(cells, across)

        def read(number: int) -> Pixels:
            if (rgb := self._reader.judged_field(fields[number])[0]) is None:
                raise SlideError(f"{self._slide.path.name} could not be read again. Try again.")
            return rgb

        source = Fields(read, len(fields), rows, across)
        encoder = open_encoder(self._spec, self._options, self._on_progress)
        return embed_views(encoder, source, bag.name, self._options.augmentation, self._on_progress)


def embed_slide(
    path: Path, name: str, spec: EncoderSpec, options: EmbedOptions, on_progress: OnProgress = quiet
) -> Bag:
    with open_slide(path, follows_icc=spec.recipe.follows_icc) as slide:
        embedding = SlideEmbedding(slide, spec, options, on_progress)
        for _ in embedding.advance():
            pass
        bag = embedding.bag(name)
        return replace(bag, views=embedding.views(bag))
