"""Compares nucleate with scikit-learn on handwritten digits, then segments a table of customers."""

from time import perf_counter

import numpy as np
from matplotlib.figure import Figure
from sklearn import cluster
from sklearn.datasets import load_digits

import nucleate

SEED_COUNT = 11


def compare_libraries(X, k):
    """Prints the medians over seeds. The libraries alternate, so that both run under the same load."""
    measurements = {cluster: [], nucleate: []}
    for seed in range(SEED_COUNT):
        for library, runs in measurements.items():
            model = library.KMeans(k, random_state=seed)
            start = perf_counter()
            model.fit(X)
            runs.append((1000 * (perf_counter() - start), model.inertia_))
    print(f"{len(X):,} handwritten digits in {k} clusters: the median of {SEED_COUNT} default fits\n")
    print(f"{'library':15}  {'time':>9}  inertia (lower is better)")
    for library, runs in measurements.items():
        milliseconds, inertia = np.median(runs, axis=0)
        print(f"{library.__name__:15}  {milliseconds:6.1f} ms  {inertia:,.0f}")


def plot_centers(model, path):
    figure = Figure(figsize=(10, 1.5), layout="constrained")
    axes = figure.subplots(1, model.n_clusters)
    for ax, center, size in zip(axes, model.cluster_centers_, model.cluster_sizes_, strict=True):
        ax.imshow(center.reshape(8, 8), cmap="gray_r")
        ax.set(title=f"{size} images", xticks=[], yticks=[])
    figure.savefig(path, dpi=120)
    print(f"\nPlotted the centers to {path}.")


def generate_customers(row_count):
    """Returns the columns of three kinds of customers, with an identifier, categories and missing values."""
    rng = np.random.default_rng(0)
    kinds = rng.choice(3, row_count, p=[0.45, 0.35, 0.2])
    contracts = np.where(rng.random(row_count) < 0.75, kinds, rng.choice(3, row_count))
    ages = rng.normal(np.take([29, 58, 44], kinds), 6).round()
    return {
        "customer_id": np.arange(row_count),
        "contract": np.take(["monthly", "one year", "two year"], contracts),
        "age": np.where(rng.random(row_count) < 0.1, np.nan, ages),
        "months": rng.poisson(np.take([8, 30, 52], kinds)),
        "spend": rng.normal(np.take([400, 650, 1500], kinds), 120).round(),
    }


digits = load_digits().data
compare_libraries(digits, 10)
plot_centers(nucleate.KMeans(10, random_state=0).fit(digits), "demo.png")

print("\nA generated table of customers, with categories and missing values\n")
customers = generate_customers(900)
features = nucleate.TableEncoder().fit_transform(customers)
print(nucleate.describe(customers, nucleate.KMeans(3, random_state=0).fit_predict(features)))
