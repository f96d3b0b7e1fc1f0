"""The demo's two processes: `python -m memlane.demo.worker ROLE ROUTE DIRECTORY CROPS`."""

import json
import sys
from pathlib import Path

import numpy as np

from . import routes
from .model import Model
from .processes import announce_ready, answer

PHOTOS_FILE = "photos.npy"


def main(role: str, name: str, directory: str, crops: str) -> None:
    route, photos = routes.ROUTES[name], np.load(Path(directory, PHOTOS_FILE))
    if role == "model":
        routes.serve(route, Model(photos), Path(directory), announce_ready)
        return
    send = routes.connect(route, photos, int(crops), Path(directory))
    for line in sys.stdin:
        for batch in send(range(json.loads(line))):
            answer([batch.output.tolist(), batch.correct, batch.latency])


if __name__ == "__main__":
    main(*sys.argv[1:])
