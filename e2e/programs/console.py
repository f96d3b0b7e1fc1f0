"""Runs each JSON string on standard input as Python, and answers with a line of JSON."""

import ast
import json
import os
import sys
from typing import Any

import numpy as np

import memlane


def exchange(client: memlane.Client, size: int) -> dict[str, Any]:
    """One checked call to server.py, and what both ends saw of it."""
    sent = np.frombuffer(os.urandom(size), np.uint8)
    reply = client.call("invert", sent, timeout=120)
    if not np.array_equal(reply.value, ~sent):
        raise AssertionError("the reply is not the request inverted")
    return {**json.loads(reply.metadata["seen"]), "reply": reply.path, "server": reply.server}


def evaluate(code: str, names: dict[str, Any]) -> object:
    module = ast.parse(code)
    last = module.body[-1]
    if isinstance(last, ast.Expr):
        module.body.pop()
    exec(compile(module, "<test>", "exec"), names)
    if isinstance(last, ast.Expr):
        return eval(compile(ast.Expression(last.value), "<test>", "eval"), names)
    return None


def attributes(value: object) -> object:
    if isinstance(value, memlane.Path | memlane.Identity):
        return {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}
    return repr(value)


def main() -> None:
    names = {"memlane": memlane, "np": np, "os": os, "exchange": exchange}
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        try:
            answer = json.dumps({"value": evaluate(json.loads(line), names)}, default=attributes)
        except Exception as error:
            answer = json.dumps({"raised": {"type": type(error).__name__, "message": str(error)}})
        print(answer, file=answers, flush=True)


main()
