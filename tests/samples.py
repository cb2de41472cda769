"""Inputs for the real models."""

import numpy as np
from PIL import Image, ImageDraw


def token_batch(batch, length):
    """For MiniLM. The last row ends in padding."""
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    mask = np.ones_like(ids)
    mask[-1, length - length // 4 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def text_image(height, width):
    """For PP-OCR, whose detector is ill-conditioned on noise or a blank page."""
    page = Image.new("RGB", (width, height), "white")
    for top in range(6, height - 20, 30):
        ImageDraw.Draw(page).text((6, top), "Models run on any GPU " * 4, fill="black", font_size=18)
    return (np.asarray(page, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1).copy()
