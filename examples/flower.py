"""Write a photograph and a blocky guess at where its flower is: python flower.py FOLDER

The photograph is scikit-learn's sample `flower.jpg`, by Flickr user vultilion, under CC BY 2.0.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
photograph = load_sample_image("flower.jpg")
Image.fromarray(photograph).save(folder / "flower.png")

# A stand-in for a network: how red each cell of a 10 x 15 grid is, with noise.
is_flower = photograph[..., 0] > 110
cells = np.array(Image.fromarray(is_flower.astype(np.float32)).resize((15, 10), Image.BOX))
logits = 5 * (cells - 0.5) + np.random.default_rng(0).normal(0, 1.1, cells.shape)
foreground = 1 / (1 + np.exp(-logits))
np.save(folder / "flower.npy", np.stack([1 - foreground, foreground]))
Image.fromarray(is_flower.astype(np.uint8)).save(folder / "flower-truth.png")
