"""What the core asks of Python: PyTorch's cached memory, scratch, and trials."""

import signal
from unittest import mock

import pytest

from .checks import F, counts, error_of, normal, torch

pytestmark = pytest.mark.only_on("emulator")


@pytest.mark.process(mode="custom", assume_card="50hx", env={"EMULATED_FREE": "0"}, fresh=True)
def test_a_full_card_borrows_only_what_the_cache_holds_on_its_own_stream_and_backs_off_after_a_refusal():
    from cmpshim import _core

    memory = torch.empty(1 << 20, dtype=torch.uint8)
    cached = {"current": 1000}
    stats = mock.Mock(return_value={"reserved_bytes": {"all": cached}, "allocated_bytes": {"all": {"current": 100}}})
    stream, allocate, release = mock.Mock(return_value=0), mock.Mock(return_value=memory.data_ptr()), mock.Mock()
    _core.Core.shared().share_allocator(stats, stream, allocate, release)

    def is_tuned(size):
        """A call that works in place needs memory for its trials' output."""
        x, before = normal((size,), "float32"), counts("pointwise")["tuned"]
        assert error_of(F.silu(x.clone(), inplace=True), F.silu(x.double())) < 1e-6
        return counts("pointwise")["tuned"] > before

    assert not is_tuned(256)
    assert is_tuned(128)
    assert (allocate.call_args_list, release.call_args_list) == ([mock.call(512, 0)], [mock.call(memory.data_ptr())])
    stream.return_value = 7
    assert not is_tuned(64)
    stream.return_value, stats.side_effect = 0, RuntimeError
    assert not is_tuned(32)
    stats.side_effect, allocate.side_effect = None, torch.OutOfMemoryError
    assert not is_tuned(16)
    assert not is_tuned(8)
    assert (allocate.call_count, release.call_count) == (2, 1)


@pytest.mark.process(assume_card="50hx", fresh=True)
@pytest.mark.parametrize("cut_off", ["trial", "allocate"])
def test_a_ctrl_c_that_comes_before_a_callback_begins_reaches_the_program_and_no_kernel_runs(cut_off):
    from cmpshim import _core
    from cmpshim._torch import _override

    def never_begins(*_):
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, signal.default_int_handler)
    callbacks = {"trial": _override.trial, "allocate": _override.allocate}
    callbacks[cut_off] = type(callbacks[cut_off])(never_begins)
    _core.Core.shared().connect(b"2.0.0", *callbacks.values())
    q = normal((1, 1, 70, 16), "float32")
    with pytest.raises(KeyboardInterrupt):
        F.scaled_dot_product_attention(q, q, q)
    assert (counts("attention")["custom"], counts("attention")["tuned"]) == (0, 0)
