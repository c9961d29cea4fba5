"""Listing and opening OpenCL devices. Nothing here touches OpenCL until one is asked for."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import os
from typing import TYPE_CHECKING, Union

from . import _core

if TYPE_CHECKING:
    from . import _opencl

HOST = "cpu"
BEST = "opencl"


@dataclasses.dataclass(frozen=True)
class Device:
    """An OpenCL device. `number` is its place in `devices()`, and `memory` is in bytes."""

    number: int
    name: str
    vendor: str
    platform: str
    driver: str
    is_gpu: bool
    memory: int


@dataclasses.dataclass(frozen=True)
class Tuning:
    """What `Tree.tune` found. `table` has every trial, as Markdown, and `stored` is whether later runs will know."""

    table: str
    stored: bool


DeviceChoice = Union[str, int, Device, None]


@functools.lru_cache(maxsize=None)
def start_opencl() -> None:
    """Raises RuntimeError if the package has no OpenCL."""
    try:
        from ._opencl import note_fork
    except ModuleNotFoundError:
        raise RuntimeError("tiny_bvh was built without OpenCL; install its headers and library (on Debian, "
                           "ocl-icd-opencl-dev), and then tiny_bvh again") from None
    except ImportError as error:
        raise RuntimeError(f"OpenCL's library cannot be loaded: {error}") from None
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=note_fork)


def devices() -> list[Device]:
    """Lists the usable OpenCL devices, best first. The list is empty where there is no OpenCL."""
    try:
        start_opencl()
    except RuntimeError:
        return []
    from ._opencl import list_devices
    return [Device(number, **facts) for number, facts in enumerate(list_devices())]


def device_name(device: DeviceChoice) -> str:
    """Gives the text that stands for the caller's choice, in this process and in others."""
    if device is None:
        return HOST
    if isinstance(device, Device):
        return str(device.number)
    if isinstance(device, bool) or not isinstance(device, (str, numbers.Integral)):
        raise TypeError(f"device must be a name, a number or a Device, not {type(device).__name__}")
    name = str(device)
    if not name or not name.isprintable():
        raise ValueError(f"device must be a name, a number or a Device, not {name!r}")
    return name.lower() if name.lower() in (HOST, BEST) else name


@functools.lru_cache(maxsize=None)
def open_device(name: str) -> _opencl.Device:
    """Gives the device, which stays open. Raises RuntimeError if there is none of that name."""
    try:
        start_opencl()
        from . import _opencl
        return _opencl.open_device("" if name == BEST else name)
    except RuntimeError as error:
        raise RuntimeError(f"device {name!r} cannot be opened: {error}") from None


def new_copy(name: str) -> _opencl.DeviceCopy:
    """Gives an empty place for a tree on a device."""
    device = open_device(name)
    from ._opencl import DeviceCopy
    return DeviceCopy(device)


def layout_for(name: str) -> _core.Layout:
    """Gives the layout that the CPU or a device traces fastest."""
    return _core.Layout.cpu if name == HOST else open_device(name).best_layout()
