"""Replacements for operators that `onnx.reference` (as of 1.24) gets wrong. It finds them by their class names."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun
from onnx.reference.ops.aionnxml import op_normalizer, op_svm_classifier

from anygpu.graph.dtypes import Array


class Normalizer(op_normalizer.Normalizer):
    def _run(self, x: Array, norm: str = "MAX") -> Any:
        """The reference divides by the largest magnitude, not by the largest value, and takes only matrices."""
        if norm not in ("MAX", "L1", "L2"):
            raise ValueError(f"norm is {norm!r}, not one of MAX, L1, L2")
        scale = x.max(-1) if norm == "MAX" else np.linalg.norm(x, int(norm[1]), axis=-1)
        return (x / np.where(scale == 0, 1, scale)[..., None],)


class SVMClassifier(op_svm_classifier.SVMClassifier):
    def _probabilities(self, scores: Array, classes: int) -> Array:
        """Couple the pairwise probabilities by the second method of Wu, Lin and Weng (2004), stopping as LIBSVM does.

        The reference builds the matrix wrongly for more than two classes.
        """
        fitted: Any = self._svm.atts
        first, second = np.triu_indices(classes, 1)
        wins = np.zeros((classes, classes))
        wins[first, second] = np.clip(1 / (1 + np.exp(scores * fitted.prob_a + fitted.prob_b)), 1e-7, 1 - 1e-7)
        wins[second, first] = 1 - wins[first, second]
        matrix = np.diag((wins**2).sum(0)) - wins * wins.T
        p = np.full(classes, 1 / classes)
        for _ in range(max(100, classes)):
            if np.abs(matrix @ p - p @ matrix @ p).max() < 0.005 / classes:
                break
            for n in range(classes):
                p[n] += (p @ matrix @ p - matrix[n] @ p) / matrix[n, n]
                p /= p.sum()
        return p


FIXED: list[type[OpRun]] = [Normalizer, SVMClassifier]
