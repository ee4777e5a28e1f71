"""Cards of different kinds in one process."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from .checks import cmpshim, left_to_pytorch
from .operations import OPERATIONS, run_on_ours

HEALTHY, THROTTLED, TWIN, OTHER = range(4)


def on_card(card, function, *arguments):
    def work():
        assert ctypes.CDLL(os.environ["EMULATED_CORE"]).cudaSetDevice(card) == 0
        return function(*arguments)

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.mark.only_on("emulator")
@pytest.mark.process(fresh=True, env={"EMULATED_CARD": ",50hx,50hx,90hx", "EMULATED_VENDOR_US": "5000"})
def test_each_kind_of_card_has_its_own_verdicts_and_a_healthy_one_costs_the_others_nothing():
    cmpshim._torch._adapter.installed.backend.device_count = lambda: 4

    for name, operation in OPERATIONS.items():
        if operation.op in ("eigh", "svd", "qr"):  # they can gain on any card
            continue
        inputs = operation.inputs(20)
        with left_to_pytorch(operation.op):
            on_card(HEALTHY, operation.function, *inputs)
        for card in (THROTTLED, TWIN, OTHER):
            result, tuned = on_card(card, run_on_ours, operation, inputs)
            assert tuned == (card != TWIN), (name, card)
            operation.assert_right(result, inputs)

    fingerprints = [device["fingerprint"] for device in cmpshim.report()["devices"]]
    assert len(set(fingerprints)) == 3
    tables = {path.stem for path in Path(os.environ["CMPSHIM_CACHE_DIR"]).glob("*.jsonl")}
    assert tables == {fingerprints[THROTTLED], fingerprints[OTHER]}
