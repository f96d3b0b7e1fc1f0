"""Calls server.py about 100 times a second, and prints its running totals as lines of JSON.

Its arguments are the service, and any deliveries that are right beside `shared`.
"""

import itertools
import json
import signal
import sys
import time
from collections import Counter

import numpy as np

import memlane

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
client = memlane.connect(sys.argv[1], timeout=120)
answered: Counter[str] = Counter()
failures: list[str] = []
printed, delivery = 0.0, ""

for number in itertools.count():
    # Too large for the ring, and different each time.
    sent = np.full(1 << 20, number % 256, np.uint8)
    try:
        reply = client.call("invert", sent, timeout=60)
        delivery = reply.path.delivery
        if delivery not in {"shared", *sys.argv[2:]} or not np.array_equal(reply.value, ~sent):
            failures.append(f"a wrong reply, by {reply.path}")
        answered[reply.server.pod] += 1
    except memlane.Error as error:
        failures.append(f"{type(error).__name__}: {error}")
    if time.time() - printed > 0.25:
        printed = time.time()
        totals = {"answered": answered, "failures": failures[:5]}
        print(json.dumps({"time": printed, "delivery": delivery, **totals}))
    time.sleep(0.01)
