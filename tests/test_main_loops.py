"""The count of arithmetic in the kernels' main loops."""

import pytest

import main_loops
from conftest import SHIM
from machine_code import Kernel


def kernel_of(*instructions):
    listing = "".join(f"   /*{16 * place:04x}*/ {text} ;\n" for place, text in enumerate(instructions))
    return Kernel("cmpshim::gemm_tiled<cmpshim::Half2Policy>(Params)", 75, listing=listing)


def test_a_pass_takes_the_shortest_way_that_loads_the_next_stage():
    kernel = kernel_of(
        "MOV R0, RZ",
        "@P0 BRA 0x80",  # there is no next stage
        "@P1 BRA 0x50",  # it is not aligned
        "LDG.E.128 R4, [R2]",
        "BRA 0x80",
        *["LDG.E.U16 R4, [R2]"] * 3,
        *["HFMA2 R1, R2, R3, R1"] * 256,
        "FADD R8, R8, R9",
        "@P2 BRA 0x10",
        "EXIT",
    )
    assert list(main_loops.main_loops(kernel)) == [main_loops.Pass(products=256, arithmetic=257, all=262)]


def test_a_loop_of_few_products_is_no_main_loop():
    assert list(main_loops.main_loops(kernel_of(*["HFMA2 R1, R2, R3, R1"] * 8, "@P0 BRA 0x0", "EXIT"))) == []


def test_a_library_without_the_architecture_gets_a_message():
    with pytest.raises(SystemExit, match="no tiled kernel for sm_75"):
        main_loops.main(str(SHIM))
