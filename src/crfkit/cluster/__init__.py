"""Tagging and refining with Dask. It needs the extra `dask`. To train, give `fit` a `client`."""

from crfkit.errors import require

require("distributed", "dask", __name__)

from crfkit.cluster.images import refine  # noqa: E402
from crfkit.cluster.tagging import tag, tag_files  # noqa: E402

__all__ = ["refine", "tag", "tag_files"]
