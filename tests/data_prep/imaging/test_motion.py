import numpy as np
import pytest
from scipy import ndimage

from data_prep.imaging.motion import movements


def burst(animal=False, wind=False, light=False, rain=False):
    rng = np.random.default_rng(0)
    scene, frames = 120 + 150 * ndimage.gaussian_filter(rng.normal(size=(144, 192)), 2), []
    for number in range(5):
        frame = scene + rng.normal(0, 8 if rain else 1, scene.shape)
        frame[:8, 150:] = rng.integers(255, size=(8, 42))  # the camera's clock
        if wind:
            frame[20:70, 10:60] += 200 * ndimage.gaussian_filter(rng.normal(size=(50, 50)), 1.5)
        if light:
            frame *= 1 - 0.12 * number * np.linspace(0.3, 1, 192)
        if animal and number == 3:
            frame[90:100, 130:146] *= 0.4
        frames.append(frame.clip(0, 255).astype(np.float32))
    return frames


@pytest.mark.parametrize("weather", [{}, {"wind": True}, {"light": True}, {"rain": True}])
def test_an_animal_stands_out_from_the_weather(weather):
    found, without = movements(burst(animal=True, **weather))[0], movements(burst(**weather))[0]
    x, y, width, height = found.rect
    assert found.frame == 3 and x < 138 / 192 < x + width and y < 95 / 144 < y + height and width * height < 0.05
    assert found.strength > 1.5 * without.strength


def test_a_single_frame_has_no_movement():
    assert movements(burst(animal=True)[3:4]) == []
