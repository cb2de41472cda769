"""Generating text, and transcribing speech, with a model's folder. It needs the extra `anygpu[text]`."""

from anygpu.generation.generator import Generator
from anygpu.generation.replies import Reply, Stream
from anygpu.generation.transcriber import Passage, Transcriber

__all__ = ["Generator", "Passage", "Reply", "Stream", "Transcriber"]
