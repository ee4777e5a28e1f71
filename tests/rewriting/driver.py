"""Stand-ins for the driver, and for the self-test of its cards."""

import json

from test_preload import compile_c

SLOW = {"50hx": ["ffma", "dp4a"], "40hx": ["dp4a", "dp2a"], "healthy": []}


def stand_in_driver(folder):
    return compile_c(folder / "libcuda.so.1", "stand_in_driver.c", "-shared", "-Wl,-soname,libcuda.so.1,-Bsymbolic")


def answer_self_tests(home, cards):
    """With a script in the place of the command."""
    answers = [
        {"self_test": "passed" if SLOW[card] else "not_needed", "cause": "", "throttled": SLOW[card]} for card in cards
    ]
    cases = "".join(f"GPU-0{device}*) echo '{json.dumps(answer)}';;" for device, answer in enumerate(answers))
    (home / "cmpshim").write_text(f"#!/bin/sh\necho >>{home}/runs\ncase $CUDA_VISIBLE_DEVICES in {cases} esac\n")
    (home / "cmpshim").chmod(0o755)
