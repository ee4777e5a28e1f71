"""Runs the tests that conftest.py sends it, one to a line, and answers each with its failure or null.

With --fork it first serves as the parent of such workers.
"""

import contextlib
import gc
import importlib
import json
import os
import socket
import sys
import traceback
from pathlib import Path

import torch


def install_on_the_emulator():
    import cmpshim
    from cmpshim import _core
    from cmpshim._torch import _adapter, _override

    cmpshim.uninstall()
    _core.find_library = lambda: Path(os.environ["EMULATED_CORE"])
    _core.Core.shared.cache_clear()
    backend = _override.Backend("CPU", _core.Core.shared(), lambda: 1, lambda: -1, contextlib.nullcontext, lambda _: 0)
    _adapter.cuda_backend = lambda: backend
    _adapter.install(backend)


def describe_failure(error):
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if "adapter" in frame.f_code.co_filename]
    plain = {
        name: value
        for name, value in frames[-1].f_locals.items()
        if isinstance(value, int | float | str | tuple | dict)
    }
    return f"{traceback.format_exc()}{plain!s:.1500}"


def fork_workers():
    """Answers variables with a new worker's id, and an id with that worker's exit status. Only a worker returns."""
    channel = socket.socket(fileno=os.dup(0))
    gc.freeze()
    while True:
        message, files, *_ = socket.recv_fds(channel, 1 << 16, 3)
        if not message:
            os._exit(0)
        request = json.loads(message)
        answer = os.fork() if files else os.waitstatus_to_exitcode(os.waitpid(request, 0)[1])
        for number, file in enumerate(files):
            if answer == 0:
                os.dup2(file, number)
            os.close(file)
        if files and answer == 0:
            channel.close()
            os.environ.update(request)
            return
        channel.send(str(answer).encode())


def main():
    if "--fork" in sys.argv:
        fork_workers()
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if "EMULATED_CORE" in os.environ:
        install_on_the_emulator()
    torch.backends.cudnn.allow_tf32 = False
    for line in sys.stdin:
        module, name, arguments = json.loads(line)
        failure = None
        torch.manual_seed(0)
        try:
            getattr(importlib.import_module(module), name)(**arguments)
        except BaseException as error:
            failure = describe_failure(error)
        with contextlib.suppress(RuntimeError):
            torch.cuda.empty_cache()
        sys.stdout.flush()
        print(json.dumps(failure), file=replies, flush=True)


if __name__ == "__main__":
    main()
