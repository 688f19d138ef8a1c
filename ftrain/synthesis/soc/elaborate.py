"""The program that runs LiteX: `python -m ftrain.synthesis.soc.elaborate` in an empty folder.

LiteX changes the folder and the logging, and numbers its signals for the life of a process.
"""

import json
import shutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from litex.soc.integration.builder import Builder

from ftrain.isa.design import Design
from ftrain.synthesis.soc.sources import TOP
from ftrain.targets import Target


def elaborate(
    module: str, design: dict[str, Any], target: dict[str, Any], software: str, **settings: Any
) -> None:
    soc = import_module(module).Board(Design(**design), Target(**target), **settings)
    builder = Builder(
        soc, output_dir=".", gateware_dir=".", software_dir=software, bios_console="disable"
    )
    builder.build(build_name=TOP, run=False)
    for source, *_ in soc.platform.sources:
        if not Path(Path(source).name).exists():
            shutil.copy(source, ".")


if __name__ == "__main__":
    elaborate(**json.loads(sys.argv[1]))
