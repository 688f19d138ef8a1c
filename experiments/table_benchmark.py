"""Compare `mlp`, with no options, with scikit-learn's linear models on small tables.

python -m experiments.table_benchmark [--seeds 5] [TABLE.csv[:LABEL] ...]

Both see the same standardised training samples, and are scored on the same held-out ones.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets, linear_model

import ftrain
from ftrain.datasets.dataset import Split
from ftrain.loading import holdout, pairing


def own_tables() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name in ("iris", "wine", "breast_cancer", "digits"):
        yield name, *getattr(datasets, f"load_{name}")(return_X_y=True)
    yield "diabetes", *datasets.load_diabetes(return_X_y=True, scaled=False)
    yield "friedman", *datasets.make_friedman1(400, noise=0.3, random_state=0)
    x = np.random.RandomState(0).standard_normal((400, 6))
    yield "product", x, x[:, 0] * x[:, 1]
    yield "xor", x, (x[:, 0] * x[:, 1] > 0).astype(int)
    for rows, features, noise in ((200, 10, 0.1), (300, 20, 1.0), (2000, 20, 1.0)):
        random = np.random.RandomState(rows)
        x = random.standard_normal((rows, features))
        y = x @ random.standard_normal(features) / features**0.5
        y += noise * random.standard_normal(rows)
        yield f"linear_{rows}x{features}", x, 300 + 20 * y
        yield f"threshold_{rows}x{features}", x, (y > 0).astype(int)


def compare(path: str, label: str | None, seed: int, backend: str) -> tuple[str, float, float]:
    """The name of the figure, then ftrain's and scikit-learn's."""
    run = ftrain.train("mlp", path, label=label, seed=seed, backend=backend, progress=False)
    model, whole = pairing.read_both(run, path, run.recipe)
    model, whole = pairing.fit(whole, model, run.recipe)
    dataset = holdout.divided(whole, run.roles)

    def arrays(*splits: Split | None) -> tuple[np.ndarray, np.ndarray]:
        x, y = (np.concatenate([getattr(s, name) for s in splits if s]) for name in "xy")
        return model.preprocess.apply(x).reshape(len(x), -1), y

    linear = linear_model.LogisticRegression(max_iter=1000)
    linear = linear if model.classes else linear_model.LinearRegression()
    theirs = linear.fit(*arrays(dataset.train, dataset.validation)).score(*arrays(dataset.test))
    figure = "accuracy" if model.classes else "r2"
    return figure, getattr(ftrain.evaluate(run, backend=backend), figure), theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="further tables")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--backend", default="emu")
    arguments = parser.parse_args()
    print("| Table | Figure | `mlp` | Linear | Difference |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        tables = []
        for name, x, y in own_tables():
            tables.append(f"{folder}/{name}.csv")
            pd.DataFrame(x).add_prefix("x").assign(target=y).to_csv(tables[-1], index=False)
        for table in (*tables, *arguments.tables):
            path, _, label = table.partition(":")
            seeds = range(arguments.seeds)
            rows = [compare(path, label or None, seed, arguments.backend) for seed in seeds]
            ours, theirs = np.array([row[1:] for row in rows]).T
            error = (ours - theirs).std(ddof=1) / len(rows) ** 0.5
            print(
                f"| {Path(path).stem} | {rows[0][0]} | {ours.mean():.3f} | {theirs.mean():.3f} "
                f"| {(ours - theirs).mean():+.3f} ± {error:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
