"""Generating text with a language model's folder. It needs the extra `anygpu[text]`."""

from anygpu.generation.generator import Generator
from anygpu.generation.replies import Reply, Stream

__all__ = ["Generator", "Reply", "Stream"]
