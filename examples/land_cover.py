"""Classify each pixel of a GeoTIFF with a random forest, for `crfkit refine` to make a map from.

    python examples/land_cover.py scene.tif training.tif probabilities.tif

The training raster has a class at some pixels, and its nodata value elsewhere.
"""

import sys

import numpy as np
import rasterio
from sklearn.ensemble import RandomForestClassifier

scene_path, training_path, output_path = sys.argv[1:]
with rasterio.open(scene_path) as scene, rasterio.open(training_path) as training:
    bands, labels, profile = scene.read(masked=True), training.read(1, masked=True), scene.profile

gaps = np.ma.getmaskarray(bands)
has_data = ~gaps.all(axis=0)
is_labelled = has_data & ~np.ma.getmaskarray(labels)
# Only whole bands: a forest would take one band's gap for a sign of the classes labelled there.
spectra = bands.data[~gaps[:, has_data].any(axis=1)]
forest = RandomForestClassifier(min_samples_leaf=5, n_jobs=-1, random_state=0)
forest.fit(spectra[:, is_labelled].T, labels.data[is_labelled])

# crfkit leaves out a pixel whose probabilities are all 0.
probabilities = np.zeros((len(forest.classes_), *has_data.shape), np.float32)
probabilities[:, has_data] = forest.predict_proba(spectra[:, has_data].T).T
profile.update(count=len(probabilities), dtype="float32", nodata=None)
with rasterio.open(output_path, "w", **profile) as output:
    output.write(probabilities)
print("--class-values", ",".join(map(str, forest.classes_)))
