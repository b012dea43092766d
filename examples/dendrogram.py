"""One bisecting fit also gives the clustering for every smaller k. Plots the tree to dendrogram.png."""

import numpy as np
from sklearn.datasets import load_iris

from nucleate import BisectingKMeans

tree = BisectingKMeans(12, n_init=5, random_state=0).fit(load_iris().data).hierarchy_
print(sorted(np.bincount(tree.cut(2)).tolist()))  # [53, 97]
tree.plot().figure.savefig("dendrogram.png", dpi=120)
