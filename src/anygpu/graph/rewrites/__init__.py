"""Rewrites that hold for every provider."""

from anygpu.graph.graph import Graph
from anygpu.graph.rewrites.attention import attention
from anygpu.graph.rewrites.channel_affine import fold_into_filters
from anygpu.graph.rewrites.recognize import RULES


def optimize(graph: Graph) -> Graph:
    return fold_into_filters(graph.rewrite(*RULES, attention))
