"""Starts ComfyUI's server on the loopback address, and posts workflows to it."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from .workflows import Workflow

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"

#: The types that ComfyUI chooses on Turing.
AS_ON_TURING = "--fp16-unet", "--fp32-vae"
PATIENCE = 600


def make_models(checkout: Path, folder: Path) -> None:
    """About 11 GB. A folder that has them is left as it is."""
    if not (folder / "models/vae/flux.safetensors").exists():
        subprocess.run([sys.executable, HERE / "weights.py", folder], cwd=checkout, check=True)


def environment(home: Path, *preload: Path, **settings: object) -> dict[str, str]:
    """None of the user's own settings reach it. TF32 is off, since Turing has none."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("CMPSHIM_")}
    variables |= {f"CMPSHIM_{key.upper()}": str(value) for key, value in settings.items()}
    variables |= {"LD_PRELOAD": " ".join(map(str, preload)), "NVIDIA_TF32_OVERRIDE": "0"}
    return variables | {"XDG_CONFIG_HOME": str(home), "CMPSHIM_CACHE_DIR": str(home / "cache")}


class Server:
    def __init__(self, checkout: Path, models: Path, home: Path, variables: dict[str, str], *options: str) -> None:
        self.home = home
        for name in ("custom_nodes", "empty"):
            (home / name).mkdir(parents=True)
        (home / "models").symlink_to(models / "models")
        shutil.copy(HERE / "custom_nodes.py", home / "custom_nodes/cmpshim_tests.py")
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.port = unused.getsockname()[1]
        places = "--port", str(self.port), "--base-directory", str(home), "--front-end-root", str(home / "empty")
        with open(home / "log", "w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "main.py", "--listen", "127.0.0.1", "--disable-api-nodes", *places, *options],
                cwd=checkout,
                env=variables | {"TORCHINDUCTOR_CACHE_DIR": str(home / "inductor")},
                stdout=log,
                stderr=log,
            )

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def log(self) -> str:
        return (self.home / "log").read_text(errors="replace")

    def ask(self, path: str, posted: object = None) -> Any:
        """Waits until the server is up, and has an answer that is not empty."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        body = None if posted is None else json.dumps(posted).encode()
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                with opener.open(f"http://127.0.0.1:{self.port}/{path}", body, PATIENCE) as reply:
                    if answer := json.load(reply):
                        return answer
            except urllib.error.HTTPError as error:
                raise RuntimeError(f"ComfyUI refused {path}: {error.read().decode()}") from None
            except urllib.error.URLError:
                pass
            time.sleep(0.1)
        raise RuntimeError(f"ComfyUI did not answer {path}. Its log ends:\n{self.log()[-4000:]}")

    def run(self, workflow: Workflow) -> list[Path]:
        """Returns the images."""
        name = self.ask("prompt", {"prompt": workflow})["prompt_id"]
        result = self.ask(f"history/{name}")[name]
        if result["status"]["status_str"] != "success":
            raise RuntimeError(f"the workflow failed. ComfyUI's log ends:\n{self.log()[-4000:]}")
        return [self.home / "output" / image["filename"] for image in result["outputs"]["save"]["images"]]
