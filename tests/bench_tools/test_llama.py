"""From Nsight Compute's output to llama.cpp's projection."""

import pytest
from bench.llama.counts import BYTES_READ, Step, read_kernels
from bench.models.ncu import OPCODES
from bench.models.projection import Rates

HEADER = [f'"ID","Kernel Name","{OPCODES}","{BYTES_READ}"', '"","","inst","byte"']
LAYER = '"0","layer","1,002 (IDP.4A.S8.S8: 1,000; IMMA.8816.S8.S8: 2)","10"'
HEAD = '"1","head","3 (IDP.2A.LO.S16.S8: 1; STG.E: 2)","4,744"'


def test_the_layers_are_extended_to_32_and_the_head_counts_once():
    step = Step(*(read_kernels(*[[*HEADER, *[LAYER] * layers, HEAD]] * 2) for layers in (1, 3)), 3)
    assert step.throttled() == [32 * 32_000, 32 * 2048]
    assert step.seconds(Rates({"dp4a": 32e3, "dp2a": 32, "imma": 2048}, 1000, 0, 75)) == pytest.approx(32 * 2 + 5)


def test_a_run_without_kernels_is_an_error():
    with pytest.raises(ValueError, match="no kernel"):
        read_kernels(HEADER, HEADER)


@pytest.mark.parametrize("other", [[LAYER], [LAYER, LAYER], [LAYER, HEAD, HEAD]])
def test_the_two_runs_must_launch_the_same_kernels(other):
    with pytest.raises(ValueError, match="differ at launch"):
        read_kernels([*HEADER, LAYER, HEAD], [*HEADER, *other])
