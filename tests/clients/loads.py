"""python loads.py LOADS: makes each of a JSON list of calls to the driver, and prints their statuses.

Each has a `function` and an `image`, and may have a `way` to find the function, and `wrapped`, `preserved` or `option`.
"""

import ctypes
import json
import os
import signal
import struct
import sys
from ctypes import byref, c_int, c_void_p
from pathlib import Path

driver = ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL if "GLOBAL" in os.environ else ctypes.RTLD_LOCAL)
Function = ctypes.CFUNCTYPE(c_int, *[c_void_p] * 8)


def linked(name):
    getter = ctypes.CDLL("liblinked.so")[f"linked_{name}"]
    getter.restype = c_void_p
    return getter()


def asked_of(getter, name, release=12080):
    found = c_void_p()
    assert Function(getter)(name.encode(), byref(found), release, 0, 0, 0, 0, 0) == 0
    return found.value


def of_handle(name):
    return ctypes.cast(driver[name], c_void_p).value


WAYS = {
    "handle": of_handle,
    "global": lambda name: ctypes.cast(ctypes.CDLL(None, handle=0)[name], c_void_p).value,
    "linked": linked,
    "asked": lambda name: asked_of(of_handle("cuGetProcAddress"), name, 11030),
    "linked_and_asked": lambda name: asked_of(linked("cuGetProcAddress_v2"), name),
    "as_the_runtime": lambda name: asked_of(asked_of(of_handle("cuGetProcAddress_v2"), "cuGetProcAddress"), name),
    "of_a_later_release": lambda name: asked_of(of_handle("cuGetProcAddress_v2"), name, 14000),
}


def load(function, image, way="handle", wrapped=False, preserved=False, option=None):
    handle, options, keep = c_void_p(), (c_int * 1)(option or 0), (c_int * 1)(1)
    given = image.encode()
    if function not in ("cuModuleLoad", "cuLibraryLoadFromFile"):
        given = buffer = ctypes.create_string_buffer(Path(image).read_bytes())
    if wrapped:
        given = ctypes.create_string_buffer(struct.pack("IIQQ", 0x466243B1, 1, ctypes.addressof(buffer), 0))
    count = int(option is not None)
    rest = (
        (options, options, count, keep, keep, int(preserved))
        if "Library" in function
        else (count, options, options, 0, 0, 0)
    )
    status = Function(WAYS[way](function))(byref(handle), given, *rest)
    if preserved:
        driver.cuLibraryGetModule(byref(c_void_p()), handle)
    return status


if __name__ == "__main__":
    if "REAP" in os.environ:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print(json.dumps([load(**call) for call in json.loads(sys.argv[1])]))
