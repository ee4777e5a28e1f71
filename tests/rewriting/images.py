"""The images that the tests rewrite."""

import functools
import json
import mmap
import os
import random
import re
import struct
import subprocess
import tempfile
from pathlib import Path

from conftest import BUILD
from machine_code import output_of

ARCHITECTURES = [75, 80, 86, 90]
FAT_MAGIC = bytes.fromhex("50ed55ba01001000")
OWN = {
    "functions": BUILD / "tests/rewriting/functions.fatbin",
    "patterns": BUILD / "tests/rewriting/patterns.fatbin",
    "self_test": BUILD / "cli/self_test.fatbin",
}


def cubins_in(fat_binary, folder):
    """By architecture, as NVIDIA's own tool unpacks them."""
    folder = Path(tempfile.mkdtemp(dir=folder))
    output_of("cuobjdump", "--extract-elf", "all", fat_binary, folder=folder)
    return {int(re.findall(r"sm_(\d+)", cubin.name)[-1]): cubin for cubin in sorted(folder.iterdir())}


def rewritten(image, folder, card="50hx", **settings):
    """The new file, and what the command says."""
    output = folder / f"{image.stem}-{card}{image.suffix}"
    variables = {name: value for name, value in os.environ.items() if not name.startswith("CMPSHIM_")}
    variables |= {f"CMPSHIM_{key.upper()}": value for key, value in settings.items()}
    command = [BUILD / "cmpshim", "rewrite", image, "-o", output, "--card", card, "--json"]
    return output, json.loads(subprocess.check_output(command, env=variables | {"XDG_CONFIG_HOME": str(folder)}))


@functools.cache
def fat_binaries_in(library):
    """In an order that is random, and always the same."""
    with library.open("rb") as file:
        contents = memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
    starts = [match.start() for match in re.finditer(FAT_MAGIC, contents)]
    random.Random(0).shuffle(starts)
    return [contents[at : at + 16 + struct.unpack_from("Q", contents, at + 8)[0]] for at in starts]


def compiled(folder, name, source, *options):
    (folder / "source.cu").write_text(source)
    subprocess.run(["nvcc", *options, folder / "source.cu", "-o", folder / name], check=True)
    return folder / name
