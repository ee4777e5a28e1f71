"""Runs each test of this folder inside a process that has PyTorch and the adapter.

On the host "gpu", that is an ordinary process under the preload. On the others, which are named for their release of
PyTorch, the adapter takes CPU tensors, and the kernels' source runs on the emulator under AddressSanitizer.
"""

import inspect
import json
import zlib

import pytest

from conftest import RELEASES, needs_gpu

from .checks import TYPES
from .processes import NEWEST, Worker

#: A test's parameter `family` pins the candidates that have these names after their type.
FAMILIES = {
    "half2": [f"attention_half2_{width}" for width in (64, 128, 192, 512)],
    "split": [f"attention_split_{width}" for width in (64, 128, 192, 512)],
    "ffma": ["attention_ffma_128", "attention_ffma_512"],
    "few": ["attention_few"],
    "few_ranges": ["attention_few_ranges"],
    "short": ["attention_short"],
    "half2_short": ["attention_half2_short"],
    "half2_cross": ["attention_half2_cross"],
    "staged": ["softmax_staged"],
    "rows": ["norm_rows", "softmax_rows"],
    "segments": ["norm_segments", "softmax_segments"],
    "backward_half2": ["attention_backward_half2", "attention_half2_64"],
    "backward_half2_cross": ["attention_backward_half2_cross", "attention_half2_cross"],
    "backward_split": ["attention_backward_split", "attention_split_64"],
    "backward_ffma": ["attention_backward_ffma", "attention_ffma_128"],
    "syev": ["eigh_syev"],
    "syevj": ["eigh_syevj"],
}


def pins(family):
    types = ("f32", "f64", "c64", "c128") if family.startswith("syev") else ("f16", "bf16", "f32")
    types = ("f16",) if "half2_" in family else types
    return "".join(f"[[pin]]\nuse = '{dtype}_{name}'\n" for name in FAMILIES[family] for dtype in types)


@pytest.fixture(scope="session")
def workers():
    running = {}
    yield running
    for status, output in [worker.close() for worker in running.values()]:
        assert status == 0, output[-4000:]


@pytest.fixture(autouse=True)
def _where(host, workers):
    pass


def pytest_generate_tests(metafunc):
    emulated = list(RELEASES) if metafunc.definition.get_closest_marker("every_release") else NEWEST
    only = metafunc.definition.get_closest_marker("only_on")
    on_gpu = pytest.param("gpu", marks=[needs_gpu] if only else [needs_gpu, pytest.mark.twin])
    hosts = {"emulator": emulated or ["emulator"], "gpu": [on_gpu]}
    metafunc.parametrize("host", hosts[only.args[0]] if only else hosts["emulator"] + hosts["gpu"])


def pytest_collection_modifyitems(items):
    """Where a test for each type runs in several releases, the older take bf16 and the newest takes the other types."""

    def is_covered_elsewhere(item):
        given = item.callspec.params if item.get_closest_marker("every_release") else {}
        for_each_type = any(mark.args == ("dtype", TYPES) for mark in item.iter_markers("parametrize"))
        if len(RELEASES) < 2 or given.get("host") not in RELEASES or not for_each_type:
            return False
        return "release" not in item.originalname and (given["host"] in NEWEST) == (given["dtype"] == "bfloat16")

    items[:] = [item for item in items if not is_covered_elsewhere(item)]


def process_of(item):
    """Its settings, whether the test has it to itself, and a name for those tests that share it."""
    given = item.callspec.params
    marker = item.get_closest_marker("process")
    settings = dict(marker.kwargs) if marker else {"mode": "custom", "assume_card": "50hx", "tune_budget": 0}
    if family := given.get("family"):
        # At this level half2 takes fp32 too. No other kernel that is pinned here depends on it.
        settings |= {"config": pins(family), "precision": "fast", "assume_card": "40hx" if "ffma" in family else "50hx"}
    fresh = settings.pop("fresh", False)
    name = json.dumps([given["host"], settings, fresh and item.nodeid], sort_keys=True)
    return settings, fresh, f"{zlib.crc32(name.encode()):08x}"


def pytest_itemcollected(item):
    """Importing torch takes seconds, so xdist keeps together the tests that can share one import.

    With a GPU there are cores to spare.
    """
    on_gpu = item.get_closest_marker("gpu")
    group = process_of(item)[2] + item.path.stem if on_gpu else item.callspec.params["host"]
    item.add_marker(pytest.mark.xdist_group(group))


def pytest_pyfunc_call(pyfuncitem):
    given = pyfuncitem.funcargs
    settings, fresh, key = process_of(pyfuncitem)
    worker = given["workers"].pop(key, None) or Worker(given["host"], **settings)

    function = pyfuncitem.function
    arguments = {name: given[name] for name in inspect.signature(function).parameters}
    failure, output = worker.run([function.__module__, function.__name__, arguments])
    if fresh or not worker.is_alive:
        status, more = worker.close()
        failure, output = f"{failure or ''}\nit exited with status {status}" if status else failure, output + more
    else:
        given["workers"][key] = worker
    print(output[-6000:])
    if failure:
        pytest.fail(failure, pytrace=False)
    assert "cmpshim: warning" not in output
    return True
