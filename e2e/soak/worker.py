"""Usage: python -m soak.worker DIRECTORY (serve REPLICA SERVICE | call LANE SEED TARGET...)"""

import faulthandler
import signal
import sys
from pathlib import Path

from soak import caller, replica
from soak.ledger import Ledger

if __name__ == "__main__":
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    directory, role, number, *rest = sys.argv[1:]
    ledger = Ledger(Path(directory))
    print("ready", flush=True)
    if role == "serve":
        replica.serve(ledger, int(number), rest[0])
    else:
        caller.call(ledger, int(number), f"{rest[0]} {ledger.calls()}", rest[1:])
