"""Draws the figures in the docs."""

import hashlib
from math import isnan

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from . import report
from .harness import reference
from .harness.machine import ROOT
from .suites.columns import BASELINE_HEADING, SHAPE_HEADING, SPEEDUP_HEADING
from .suites.definitions import TABLES

BLUE, GRAY, RED, ORANGE = "#2166ac", "#555555", "#c51b1b", "#e07b00"
IMAGE_DIRECTORY = ROOT / "docs/img"
SPEED_CHART_PATH = IMAGE_DIRECTORY / "speed.png"
DIGEST_KEY = "Results digest"
PANEL_TABLES = [TABLES[name] for name in ("lloyd", "fit", "predict")]


def _save_figure(figure, path, **options):
    figure.savefig(path, dpi=110, **options)
    print(f"wrote {path}")


def collect_panels(results):
    """Returns the table lines that have a speedup, by panel title and workload."""
    panels = {
        table.title: {
            line["Workload"]: line
            for line in report.format_table_lines(results, table)
            if SPEEDUP_HEADING in line and not isnan(line[SPEEDUP_HEADING])
        }
        for table in PANEL_TABLES
    }
    return {title: lines for title, lines in panels.items() if lines}


def compute_digest(results):
    """Returns a hash of the speed chart's content. The file stores it, so that a test can check the chart."""
    content = repr((collect_panels(results), report.render_provenance(results)))
    return hashlib.sha256(content.encode()).hexdigest()


def plot_speedups(results, path):
    """Plots the speedup over the fastest baseline, with one bar per workload and one panel per task."""
    panels = collect_panels(results)
    if not panels:
        print(f"skipped {path.name}: no stored results")
        return
    shapes = {workload: line[SHAPE_HEADING] for lines in panels.values() for workload, line in lines.items()}
    figure = Figure(figsize=(3.2 + 2.6 * len(panels), 1.5 + 0.28 * len(shapes)), layout="constrained")
    axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for ax, (title, lines) in zip(axes, panels.items(), strict=True):
        _plot_speedup_panel(ax, title, lines, list(shapes))
    axes[0].set_yticks(
        range(len(shapes)), [f"{name} ({shape})" for name, shape in shapes.items()], fontsize=9
    )
    axes[0].set_ylim(len(shapes) - 0.4, -0.6)
    figure.suptitle("nucleate's speedup over the fastest baseline on each workload", fontweight="bold")
    note = (
        "Workload (rows x columns, k, type). The dashed line is the speed of the named baseline, "
        f"and each panel has its own scale.\n{report.render_provenance(results)}"
    )
    figure.supxlabel(note, fontsize=9, color=GRAY)
    _save_figure(figure, path, metadata={DIGEST_KEY: compute_digest(results)})


def _plot_speedup_panel(ax, title, lines, workload_order):
    ratios = {workload: line[SPEEDUP_HEADING] for workload, line in lines.items()}
    for workload, ratio in ratios.items():
        y = workload_order.index(workload)
        ax.barh(y, ratio, height=0.68, color=BLUE if ratio >= 1 else RED)
        annotation_style = {"textcoords": "offset points", "va": "center", "xy": (max(ratio, 1), y)}
        ax.annotate(f"{ratio:.1f}x", xytext=(3, 0), fontsize=9, fontweight="bold", **annotation_style)
        ax.annotate(
            lines[workload][BASELINE_HEADING],
            xytext=(39, 0),
            fontsize=8,
            color=GRAY,
            **annotation_style,
        )
    ax.axvline(1, color="black", linestyle="--", linewidth=0.8)
    ax.set_xlim(0, 2.2 * max(1, *ratios.values()))  # leaves room for the labels
    ax.set_title(title, loc="left", fontsize=11)
    ax.set_xticks([])
    ax.tick_params(left=False)
    ax.spines[:].set_visible(False)


def plot_quality(data_path, path, seed_count=21):
    """Plots one k-means++ initialization next to the default fit, on labeled two-dimensional data."""
    import nucleate

    with np.load(data_path) as data:
        X, y = data["X"].astype(np.float64), data["y"]
    true_centers = np.array([X[y == label].mean(axis=0) for label in np.unique(y)])
    figure = Figure(figsize=(10, 5.9), layout="constrained")
    efforts = {"plain": "One k-means++ start", "auto": "nucleate's default"}
    for ax, (effort, title) in zip(figure.subplots(1, 2), efforts.items(), strict=True):
        models = [
            nucleate.KMeans(len(true_centers), effort=effort, random_state=seed).fit(X)
            for seed in range(seed_count)
        ]
        # Plot the run of median inertia, so that neither panel shows an outlier.
        _plot_quality_panel(
            ax, title, X, true_centers, sorted(models, key=lambda model: model.inertia_)[seed_count // 2]
        )
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.suptitle(
        f"The {data_path.stem} set: the median run of {seed_count} seeds", fontsize=10, color=GRAY
    )
    _save_figure(figure, path)


def _plot_quality_panel(ax, title, X, true_centers, model):
    centers = model.cluster_centers_
    # A true cluster is missed if no fitted center is nearest to it, and split if several are.
    center_counts = np.bincount(reference.assign_labels(centers, true_centers), minlength=len(true_centers))
    missed, split = true_centers[center_counts == 0], true_centers[center_counts > 1]
    ax.scatter(*X.T, c=colormaps["tab20"](model.labels_ % 20), s=4, alpha=0.6, linewidths=0)
    ax.scatter(*centers.T, c="black", s=14, label="center")
    ring_style = {"s": 1000, "facecolors": "none", "linewidths": 2}
    for points, color, label in ((missed, RED, "no center assigned"), (split, ORANGE, "split in two")):
        ax.scatter(*points.T, edgecolors=color, **ring_style)
        ax.scatter([], [], edgecolors=color, label=f"true cluster: {label}", **ring_style | {"s": 120})
    recovered_count = len(true_centers) - len(missed)
    ax.set_title(
        f"{title}\n{recovered_count} of {len(true_centers)} clusters found, inertia {model.inertia_:.3g}"
    )
    ax.set(xticks=[], yticks=[], aspect="equal")
    ax.spines[:].set_color("#cccccc")


def plot_territories(data_path, path, k=30):
    """Plots population-weighted cities in and near the United States, without and with size limits."""
    import nucleate

    with np.load(data_path) as data:
        latitude, longitude = data["X"].T
        population = data["population"]
    in_region = (latitude >= 24) & (latitude <= 50) & (longitude >= -125) & (longitude <= -66)
    # Scale longitude by cos(37°), the length ratio of the two degrees at the middle latitude.
    X = np.c_[longitude * np.cos(np.radians(37)), latitude][in_region]
    population = population[in_region]
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    map_axes, bar_axes = figure.subplots(2, 2, height_ratios=(3, 1), sharey="row")
    for Estimator, *axes in zip((nucleate.KMeans, nucleate.BalancedKMeans), map_axes, bar_axes, strict=True):
        model = Estimator(k, random_state=0).fit(X, sample_weight=population)
        _plot_territories_panel(*axes, X, population, model)
    bar_axes[0].set_ylabel("million people")
    figure.supxlabel(f"{len(X):,} cities from GeoNames (geonames.org), CC BY 4.0", fontsize=9, color=GRAY)
    _save_figure(figure, path)


def _plot_territories_panel(ax, bar_axes, X, population, model):
    millions = np.bincount(model.labels_, population) / 1e6
    # Assign colors by longitude rank, so that clusters with the same color are far apart.
    longitude_ranks = model.cluster_centers_[:, 0].argsort().argsort()
    colors = colormaps["tab20"](longitude_ranks * 7 % 20)
    ax.scatter(*X.T, c=colors[model.labels_], s=2 + population / 4e4, linewidths=0)
    ax.set_title(f"{type(model).__name__}: from {millions.min():.1f} to {millions.max():.1f} million")
    ax.set_aspect("equal")
    ax.set_axis_off()
    bar_axes.bar(longitude_ranks, millions, color=colors)
    bar_axes.set_xticks([])
    bar_axes.spines[["top", "right"]].set_visible(False)
