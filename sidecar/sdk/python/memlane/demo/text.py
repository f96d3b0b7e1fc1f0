"""Figures and tables for a terminal. The benchmarks use these too."""

from collections.abc import Sequence

SIZE_UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "MB": 10**6, "GB": 10**9}


def figure(value: float) -> str:
    """Three significant digits or more, never in scientific notation."""
    for limit, decimals in ((99.95, 0), (9.995, 1), (0.9995, 2), (0.0995, 3)):
        if value >= limit:
            return f"{value:,.{decimals}f}"
    return f"{value:.4f}" if value else "0"


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{figure(seconds / scale)} {unit}"
    return f"{figure(seconds / 1e-6)} µs"


def size(count: int) -> str:
    """An exact size, in the unit that gives the smallest whole number."""
    whole = [(count // scale, unit) for unit, scale in SIZE_UNITS.items() if count % scale == 0]
    return "{} {}".format(*min(whole))


def table(rows: Sequence[Sequence[str]], labels: int = 1) -> str:
    """Aligns `rows`, of which the first is the header. Columns after `labels` hold figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(
            cell.ljust(width) if index < labels else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in (rows[0], ["-" * width for width in widths], *rows[1:])
    )
    return "\n".join(line.rstrip() for line in lines)
