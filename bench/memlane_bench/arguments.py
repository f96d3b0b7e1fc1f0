"""Parsers for the values of command-line flags."""

import argparse
import math
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def list_of(parse: Callable[[str], T]) -> Callable[[str], list[T]]:
    return lambda items: list(dict.fromkeys(parse(item.strip()) for item in items.split(",")))


def one_of(choices: Collection[str]) -> Callable[[str], str]:
    def parse(item: str) -> str:
        if item not in choices:
            raise argparse.ArgumentTypeError(f"{item!r} is not one of {', '.join(choices)}")
        return item

    return parse


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(item: str) -> float:
        if not 0 < (value := kind(item)) < math.inf:
            raise argparse.ArgumentTypeError(f"{item!r} must be above zero, and finite")
        return value

    return number


def scale(most: float) -> Callable[[str], float]:
    def parse(item: str) -> float:
        with suppress(ValueError):
            if 0 < (value := float(item)) <= most:
                return value
        raise argparse.ArgumentTypeError(f"{item!r} must be a number above 0, and at most {most}")

    return parse
