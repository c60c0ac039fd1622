"""Real data that scikit-learn ships. README.md has the credits."""

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits, load_sample_image

_HELD_OUT = 300


def _digits(rows):
    digits = load_digits()
    return (digits.images[rows, None] / 16).astype(np.float32), digits.target[rows]


def training():
    return _digits(slice(-_HELD_OUT))


def validation():
    return _digits(slice(-_HELD_OUT, None))


def photos():
    """The two sides of one photograph, as bytes, and their mirror images. It shows a palace beside a lake."""
    photo = Image.fromarray(load_sample_image("china.jpg"))
    sides = {698: (0, 0, 427, 427), 975: (350, 137, 640, 427)}  # ImageNet's palace and lakeside
    images = np.stack([photo.resize((224, 224), box=box) for box in sides.values()]).transpose(0, 3, 1, 2)
    return np.concatenate([images, images[..., ::-1]]), [*sides, *sides]
