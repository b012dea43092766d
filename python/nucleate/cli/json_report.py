"""The report as JSON, for programs. Unlike the printed one, it is never truncated."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .result import Result


def format_json(result: Result, notes: Sequence[str], paths: Mapping[str, str]) -> str:
    table = result.parser.table
    features = result.features
    content: dict[str, Any] = {
        "columns": features.names,
        "columns_categorical": features.categorical_names,
        "columns_left_out": {
            table.names[index]: reason for index, reason in sorted(features.left_out.items())
        },
        "rows": table.row_count,
        "rows_used": len(result.labels),
        "rows_left_out": (np.flatnonzero(~features.is_row_used) + 1).tolist(),
        "rows_incomplete": features.incomplete_row_count,
        "metric": result.model.metric,
        "scale": result.model.space.name,
        "standardized": result.model.space.name == "standard",
        "k": len(result.model.centers),
        "inertia": result.inertia,
        "clusters": _list_clusters(result),
        "notes": [*table.notes, *notes],
        "warnings": result.problem.warnings,
        "files": dict(paths),
    }
    if fit := result.fit:
        content |= {"iterations": fit.attributes["n_iter_"], "converged": fit.attributes["converged_"]}
        if selection := fit.selection:
            content |= {"criterion": fit.criterion, "has_clusters": selection.has_clusters}
            content |= {key: getattr(selection, key) for key in ("reason", "scores", "smallest_cluster")}
        if fit.moved_row_count is not None:
            content["rows_moved"] = fit.moved_row_count
    return json.dumps(_replace_non_finite(content), indent=1, allow_nan=False)


def _list_clusters(result: Result) -> list[dict[str, Any]]:
    """One entry for each center. The description has none for a cluster without rows."""
    description = result.description
    centers = zip(*(column.tolist() for column in result.centers.values()), strict=True)
    sizes = result.problem.compute_sizes(result.model, result.labels)
    clusters: list[dict[str, Any]] = [
        {
            "cluster": cluster,
            "rows": 0,
            "weight": float(weight),
            "share": 0.0,
            "summary": None,
            "center": dict(zip(result.centers, center, strict=True)),
            "mean": {},
            "commonest": {},
        }
        for cluster, (center, weight) in enumerate(zip(centers, sizes, strict=True))
    ]
    names = description.columns
    for rank, (cluster, summary) in enumerate(description.summaries.items()):
        means = enumerate(description.means[rank].tolist())
        clusters[cluster] |= {
            "rows": int(description.sizes[rank]),
            "share": float(description.shares[rank]),
            "summary": summary,
            "mean": {names[index]: mean for index, mean in means if index not in description.commonest},
            "commonest": {names[j]: dict(top.by_cluster[rank]) for j, top in description.commonest.items()},
        }
    if result.features.is_vector_column and result.described:
        vectors = result.describe_matrix()
        for cluster, row in zip(vectors.clusters, vectors.means.tolist(), strict=True):
            clusters[cluster]["mean"] |= zip(vectors.columns, row, strict=True)
    return clusters


def _replace_non_finite(value: Any) -> Any:
    """JSON has neither NaN nor infinity."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_replace_non_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
