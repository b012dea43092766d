"""Clusters cities as unit vectors, so that cities on opposite sides of the date line are close."""

import numpy as np

from nucleate import KMeans

cities = {
    "Suva": (-18.1, 178.4),
    "Apia": (-13.8, -171.8),
    "Nuku'alofa": (-21.1, -175.2),
    "London": (51.5, -0.1),
    "Paris": (48.9, 2.4),
    "Oslo": (59.9, 10.8),
    "Lima": (-12.0, -77.0),
    "Quito": (-0.2, -78.5),
}
latitude, longitude = np.radians(list(cities.values())).T
X = np.column_stack(
    [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
)
model = KMeans(3, metric="cosine", random_state=0).fit(X)

for label, (x, y, z) in enumerate(model.cluster_centers_):
    names = np.array(list(cities))[model.labels_ == label]
    print(f"{np.degrees(np.arcsin(z)):6.1f} {np.degrees(np.arctan2(y, x)):7.1f} ", ", ".join(names))
print(sorted(model.cluster_sizes_.tolist()))  # [2, 3, 3]
