"""Devices to test on. CuPy and PyTorch are skipped unless they reach a GPU."""

from functools import partial

import numpy as np
import pytest

from stickbreak.numerics.devices import Device

LIBRARIES = ["strict", "cupy", "torch"]


def device_named(library):
    if library == "strict":
        # Its arrays there refuse to become NumPy's, and default to single precision as tensors do.
        xp = pytest.importorskip("array_api_strict")
        return Device(xp, xp.Device("device2"))
    module = pytest.importorskip(library)
    if not module.cuda.is_available():
        pytest.skip("there is no GPU")
    return Device.of(module.zeros(1).cuda() if library == "torch" else module.zeros(1))


def _put(library, array):
    return device_named(library).put(np.array(array))


# Gives a test `put`, which copies a NumPy array to a device.
on_devices = pytest.mark.parametrize(
    "put", [partial(_put, library) for library in LIBRARIES], ids=LIBRARIES
)


def close(actual, expected, tolerance=1e-9):
    assert isinstance(actual, np.ndarray | float)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
