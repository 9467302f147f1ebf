"""Gives events their time by the sun, so that seasons and sites can be pooled.

This is the double anchoring of Vazquez et al. 2019 (Methods in Ecology and Evolution 10: 2057), at the equinox.
"""

from datetime import date, timedelta, timezone
from functools import lru_cache

import numpy as np
import pandas as pd
from astral import Observer, sun


def sun_hours(times: pd.Series, places: pd.DataFrame) -> pd.Series:
    """Return the hour of each clock time in a day whose sun rises at 6 and sets at 18.

    It is NaN in a polar day or night. `places` has the `latitude`, `longitude` and `utc_offset` of each.
    """
    days = places[["latitude", "longitude", "utc_offset"]].round(2).assign(day=times.dt.date)
    noon, half_day = np.array([_noon_and_half_day(*own) for own in days.itertuples(index=False)]).reshape(-1, 2).T
    hour = ((times - times.dt.normalize()) / pd.Timedelta(hours=1)).to_numpy()
    after_noon = (hour - noon + 12) % 24 - 12
    apart = np.abs(after_noon)
    by_the_sun = np.where(apart < half_day, 6 * apart / half_day, 6 + 6 * (apart - half_day) / (12 - half_day))
    return pd.Series((12 + np.sign(after_noon) * by_the_sun) % 24, times.index)


@lru_cache(maxsize=2**16)
def _noon_and_half_day(latitude: float, longitude: float, utc_offset: float, day: date) -> tuple[float, float]:
    observer = Observer(latitude, longitude)
    # In the sun's own zone, the day's rising comes before its setting.
    solar = timezone(timedelta(minutes=round(4 * longitude)))
    try:
        rise, fall = sun.sunrise(observer, day, solar), sun.sunset(observer, day, solar)
    except ValueError:
        return np.nan, np.nan
    noon = (rise + (fall - rise) / 2).astimezone(timezone(timedelta(hours=utc_offset)))
    return noon.hour + noon.minute / 60, (fall - rise) / timedelta(hours=2)
