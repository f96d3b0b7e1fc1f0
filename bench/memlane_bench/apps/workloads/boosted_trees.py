"""XGBoost, on the Wisconsin breast cancer data of Wolberg, Street and Mangasarian."""

from pathlib import Path
from typing import Any

import numpy as np

from .base import Array, Layout, Model, Prepare, Process, Workload

FEATURES = 30
TREES = 100


class BoostedTrees(Workload):
    name = "xgboost"
    library = "XGBoost"
    modules = ("xgboost", "sklearn")
    requests = 8

    def __init__(self, scale: float) -> None:
        super().__init__(scale)
        self._rows = self.scaled(200_000)
        self.request = Layout((self._rows, FEATURES), "float32")
        self.reply = Layout((self._rows,), "float32")

    def build(self, files: Path, download: bool) -> Model:
        import xgboost
        from sklearn.datasets import load_breast_cancer

        table, benign = load_breast_cancer(return_X_y=True)
        np.save(files / "table.npy", table)
        settings = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1, "nthread": 1}
        training = xgboost.DMatrix((table - table.mean(0)) / table.std(0), benign)
        xgboost.train(settings, training, TREES).save_model(files / "trees.ubj")
        return Model("trained", f"{TREES} trees, trained on the breast cancer data")

    def client(self, files: Path, threads: int) -> Prepare:
        table = np.load(files / "table.npy")
        mean, deviation = table.mean(0), table.std(0)
        np.random.default_rng(0)

        def prepare(number: int, request: Array) -> None:
            rows = np.random.default_rng(number).integers(len(table), size=self._rows)
            # In blocks that fit the cache.
            for start in range(0, self._rows, 2048):
                block = slice(start, start + 2048)
                np.divide(table[rows[block]] - mean, deviation, out=request[block])

        return prepare

    def server(self, files: Path, threads: int) -> Process:
        import xgboost

        trees = xgboost.Booster(model_file=files / "trees.ubj")
        trees.set_param("nthread", threads)
        trees.inplace_predict(np.zeros((1, FEATURES), np.float32))

        def process(request: Array, reply: Array) -> None:
            reply[:] = trees.inplace_predict(request)

        return process

    def finish(self, reply: Array) -> Any:
        benign = int(np.count_nonzero(reply > 0.5))
        return {"benign": benign, "malignant": len(reply) - benign}
