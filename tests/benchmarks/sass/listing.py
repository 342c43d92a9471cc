"""Compiles a module for sm_90, and parses nvdisasm's listing of it."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from gpuzarr.backends.cuda.compile import compile_kernels

INSTRUCTION_BYTES = 16
_INSTRUCTION = re.compile(r"\s+/\*[0-9a-f]{4,}\*/\s+(?:@(\S+)\s+)?([\w.]+)\s*(.*?)\s*;")


class Instruction(NamedTuple):
    guard: str
    """The predicate of the threads that it acts on."""
    name: str
    flags: list
    operands: list
    lines: tuple
    """The (file, line) that it was compiled from, and then each that called that one."""


class Kernel(NamedTuple):
    instructions: list
    labels: dict
    high_words: list
    """The upper 64 bits of each instruction, which say what it waits for."""


def disassemble(cubin):
    """Return each kernel by its name. Lines are known if it was compiled with -lineinfo."""
    from cuda.pathfinder import find_nvidia_binary_utility

    program = find_nvidia_binary_utility("nvdisasm")
    assert program, "this needs nvdisasm: run `pip install '.[test]'`"
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        text = subprocess.check_output([program, "-c", "-gi", "-hex", file.name], text=True)

    kernels, lines, follows_code = {}, (), True
    for line in text.splitlines():
        if found := re.match(r"\.text\.(\w+):", line):
            kernel = kernels[found[1]] = Kernel([], {}, [])
        elif found := re.match(r"(\S+):", line):
            if kernels:
                kernel.labels[f"`({found[1]})"] = len(kernel.instructions)
        elif found := re.search(r'//## File "(.*?)", line (\d+)', line):
            lines = (*(() if follows_code else lines), (Path(found[1]).name, int(found[2])))
            follows_code = False
        elif found := re.fullmatch(r"\s+/\* (0x\w{16}) \*/\s*", line):
            kernel.high_words.append(int(found[1], 16))
        elif found := _INSTRUCTION.match(line):
            name, *flags = found[2].split(".")
            operands = re.findall(r"[^,\s]+", found[3].replace(".reuse", ""))
            kernel.instructions.append(Instruction(found[1] or "PT", name, flags, operands, lines))
            follows_code = True
    return kernels


def kernels_of(module):
    """Compile a module such as "encoder-F32", and return each of its kernels by name."""
    return disassemble(compile_kernels(module, "sm_90", "-lineinfo").cubin)
