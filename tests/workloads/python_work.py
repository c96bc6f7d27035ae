"""Parses modules of the standard library and prints them back: pure Python, with stacks of 10 to 60 frames."""

import ast
import sys
import sysconfig
import time
from pathlib import Path

sources = [path.read_bytes() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:100]]
start = time.monotonic()
for source in sources:
    ast.unparse(ast.parse(source))
print(f"elapsed {time.monotonic() - start:.4f}", file=sys.stderr)
