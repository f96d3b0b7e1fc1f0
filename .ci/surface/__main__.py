"""Records the interfaces as they are now. `make surface` runs this."""

import argparse
import sys

from surface import INTERFACES, RECORDED, ROOT, facts


def main() -> int:
    parser = argparse.ArgumentParser(prog="surface", description=__doc__)
    parser.add_argument("--allow-breaks", action="store_true", help="record a break too")
    allow_breaks = parser.parse_args().allow_breaks
    RECORDED.mkdir(exist_ok=True)
    status = 0
    for name, describe in INTERFACES.items():
        path, current = RECORDED / f"{name}.txt", set(describe(ROOT))
        recorded = facts.load(path) if path.exists() else set()
        broken = facts.breaks(recorded, current)
        print(f"{name}: {len(current)} facts, {len(current - recorded)} new", *broken, sep="\n  ")
        if broken and not allow_breaks:
            print("  Not recorded. Undo that, or run `make surface BREAKS=--allow-breaks`.")
            status = 1
        else:
            facts.save(current, path)
    return status


sys.exit(main())
