"""Runs a page's Python blocks, one JSON line each, and answers "done" until one raises."""

import ast
import asyncio
import json
import os
import sys

answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
sys.path[0] = os.getcwd()
names = {"__name__": "__main__"}
for line in sys.stdin:
    code = compile(*json.loads(line), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if coroutine := eval(code, names):
        asyncio.run(coroutine)
    print("done", file=answers, flush=True)
