#!/usr/bin/env python3
"""A sunlight study on a Dask cluster: the hours of sun that each square metre of a town's ground gets in a year.

The tree is built once and sent to each worker as a pickle. Each task then takes a strip of the ground.
"""

from __future__ import annotations

import argparse
import math
from typing import Any

import numpy as np
import tiny_bvh
from distributed import Client
from numpy.typing import NDArray

Array = NDArray[Any]

# In metres on a map, with x to the east, y to the north and z up. Floats could not hold such coordinates.
TOWN_CORNER = np.array([500_000.0, 5_700_000.0, 0.0])
PLOT_WIDTH = 25
SMALLEST_BLOCK, LARGEST_BLOCK = (6, 6, 4), (16, 16, 30)
SENSOR_HEIGHT = 0.05

DAYS, EARTH_TILT = 365, math.radians(23.44)
DAYS_AFTER_SOLSTICE = 10  # on the first of January
SAMPLED_DAYS, SAMPLES_PER_DAY = 24, 48
HOURS_PER_SAMPLE = 24 * DAYS / (SAMPLED_DAYS * SAMPLES_PER_DAY)
RAYS_PER_TASK = 1 << 20


def build_town(plots: int) -> tiny_bvh.Tree:
    """Gives plots x plots blocks of random sizes, as instances of one box."""
    corners = [(x, y, z) for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (0, 1)]
    sides = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)])
    box = tiny_bvh.build(corners, sides[:, [[0, 1, 2], [0, 2, 3]]])
    sizes = np.random.default_rng(1).uniform(SMALLEST_BLOCK, LARGEST_BLOCK, (plots, plots, 3))
    transforms = np.zeros((plots, plots, 3, 4))
    transforms[..., :3] = sizes[..., np.newaxis] * np.eye(3)
    transforms[..., 3] = ground_points(plots, PLOT_WIDTH, 0)
    return tiny_bvh.build_instances(box, transforms)


def ground_points(count: int, spacing: float, height: float) -> Array:
    """Gives the centres of count x count squares, row by row from the south."""
    steps = (np.arange(count) + 0.5) * spacing
    x, y = np.meshgrid(steps, steps)
    points: Array = TOWN_CORNER + np.stack([x, y, np.full_like(x, height)], axis=-1)
    return points


def sun_directions(latitude: float) -> Array:
    """Gives the directions of the sun, for those of a year's evenly spaced moments at which it is up."""
    days = (np.arange(SAMPLED_DAYS)[:, np.newaxis] + 0.5) * DAYS / SAMPLED_DAYS
    declination = -EARTH_TILT * np.cos(2 * np.pi * (days + DAYS_AFTER_SOLSTICE) / DAYS)
    hour_angle = 2 * np.pi * (np.arange(SAMPLES_PER_DAY) + 0.5) / SAMPLES_PER_DAY
    polar, equatorial = np.sin(declination), np.cos(declination) * np.cos(hour_angle)
    sine, cosine = math.sin(math.radians(latitude)), math.cos(math.radians(latitude))
    east = -np.cos(declination) * np.sin(hour_angle)
    north, up = cosine * polar - sine * equatorial, sine * polar + cosine * equatorial
    directions: Array = np.stack([east, north, up], axis=-1)[up > 0]
    return directions


def sunlit_hours(points: Array, town: tiny_bvh.Tree, suns: Array, threads: int | None = None) -> Array:
    """Every sun broadcasts against every point, so no ray is ever stored."""
    shaded = town.occluded(points.reshape(-1, 3), suns[:, np.newaxis], threads=threads)
    hours: Array = HOURS_PER_SAMPLE * (len(suns) - shaded.sum(axis=0))
    return hours.reshape(points.shape[:-1])


def study_on_cluster(client: Any, points: Array, town: tiny_bvh.Tree, suns: Array) -> Array:
    """Dask runs a task on each of a worker's cores, so a task keeps to one thread."""
    shared_town = client.scatter(town, broadcast=True, hash=False)
    strips = np.array_split(points, min(len(points), math.ceil(points.size / 3 * len(suns) / RAYS_PER_TASK)))
    tasks = [client.submit(sunlit_hours, strip, shared_town, suns, threads=1, pure=False) for strip in strips]
    return np.concatenate(client.gather(tasks))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--scheduler", help="the address of a running cluster; by default, a local one is started")
    where.add_argument("--workers", type=int, help="of the local cluster; 0 runs the study in this process")
    parser.add_argument("--plots", type=int, default=8, help="along each side of the town (default: %(default)s)")
    parser.add_argument("--latitude", type=float, default=51.5, help="in degrees (default: %(default)s)")
    parser.add_argument("--output", default="sunlight.npy", help="for the hours (default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.plots < 1 or (arguments.workers or 0) < 0 or not -90 <= arguments.latitude <= 90:
        parser.error("it takes at least one plot, no negative number of workers, and a latitude from -90 to 90")

    town, suns = build_town(arguments.plots), sun_directions(arguments.latitude)
    points = ground_points(arguments.plots * PLOT_WIDTH, 1, SENSOR_HEIGHT)
    if arguments.workers == 0:
        hours = sunlit_hours(points, town, suns)
    else:
        local = {"n_workers": arguments.workers, "dashboard_address": "127.0.0.1:0"}
        with Client(arguments.scheduler, **({} if arguments.scheduler else local)) as client:
            hours = study_on_cluster(client, points, town, suns)
    np.save(arguments.output, hours)
    print(f"{hours.size * len(suns):,} rays: {hours.mean():.0f} hours of sun on average, and {hours.max():.0f} at most")


if __name__ == "__main__":
    main()
