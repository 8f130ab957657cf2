"""Restores whole images with a dictionary of patches."""

from keras_sparse.restore._images import denoise, inpaint

__all__ = ["denoise", "inpaint"]
