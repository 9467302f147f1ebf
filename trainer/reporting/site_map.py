"""Lays out a survey's sites on a plain map, which needs no tiles and so no network."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

WIDTH, _MARGIN = 300, 28
_FEW_SITES, _LONGEST_NAME = 30, 14
_KM_OF_A_DEGREE, _LEAST_KM = 111.2, 0.1


@dataclass(frozen=True)
class SiteMap:
    """Each site's place in a drawing, with north at the top, and a bar for the scale."""

    places: dict[str, tuple[float, float]]
    height: float
    bar_km: float
    bar_length: float
    width: float = WIDTH

    @property
    def font_size(self) -> int:
        return 9 if len(self.places) <= _FEW_SITES else 5

    @cached_property
    def named(self) -> set[str]:
        """The sites whose names fit without printing over each other."""
        boxes: dict[str, tuple[float, float, float]] = {}
        for site, (x, y) in self.places.items():
            half = 0.33 * self.font_size * min(len(site), _LONGEST_NAME)
            if all(abs(x - u) > half + other or abs(y - v) > self.font_size for u, v, other in boxes.values()):
                boxes[site] = x, y, half
        return set(boxes)


def site_map(spells: pd.DataFrame) -> SiteMap | None:
    """Return the map of the sites that have coordinates, or None if none has."""
    sites = spells.dropna(subset=["latitude", "longitude"]).groupby("site")[["latitude", "longitude"]].first()
    if sites.empty:
        return None
    # Measured from one of the sites, so that a survey may straddle the date line.
    degrees_east = (sites["longitude"] - sites["longitude"].iloc[0] + 180) % 360 - 180
    east = degrees_east * _KM_OF_A_DEGREE * np.cos(np.radians(sites["latitude"].mean()))
    south = (sites["latitude"].max() - sites["latitude"]) * _KM_OF_A_DEGREE
    across = max(np.ptp(east), south.max(), _LEAST_KM)
    scale = (WIDTH - 2 * _MARGIN) / across
    x, y = WIDTH / 2 + (east - (east.min() + east.max()) / 2) * scale, _MARGIN + south * scale
    tenfold = 10 ** np.floor(np.log10(across / 2))
    bar_km = max(step * tenfold for step in (1, 2, 5) if step * tenfold <= across / 2)
    places = dict(zip(sites.index, zip(x.round(1), y.round(1), strict=True), strict=True))
    return SiteMap(places, y.max() + 1.6 * _MARGIN, bar_km, bar_km * scale)
