"""Runs a page's blocks in order, as a reader with one shell and one Python prompt would.

After each block it prints `END`, so that the output can be divided among them.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from tests.manual.blocks import blocks_of

END = "--- end of a block ---\n"


def follow(page):
    namespace = {"__name__": "__main__"}
    replies, to_reader = os.pipe()
    with subprocess.Popen(
        ["bash", "-eu", "-o", "pipefail"], stdin=subprocess.PIPE, pass_fds=[to_reader], bufsize=0
    ) as shell:
        os.close(to_reader)
        for block in filter(lambda block: block.runs, blocks_of(page)):
            if block.language == "python":
                # The blank lines give a traceback the page's own line numbers.
                exec(compile("\n" * block.line + block.code, page, "exec"), namespace)
            else:
                script = f"eval {shlex.quote(block.code)} </dev/null\necho >&{to_reader}\n"
                shell.stdin.write(script.encode())
                if not os.read(replies, 1):
                    sys.exit(f"A command failed in the block at {page}:{block.line}.")
            print(END, end="", flush=True)


if __name__ == "__main__":
    follow(Path(sys.argv[1]))
