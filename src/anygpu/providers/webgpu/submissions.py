"""Dividing a plan's dispatches among submissions. `js/src/webgpu-replay.js` follows the same rule."""

from __future__ import annotations

from collections.abc import Sequence

from anygpu.providers.webgpu.plan import Dispatch

# Submissions start short, so that the GPU works while the rest is encoded and submitted.
_FIRST_BATCH, _BATCH_GROWTH = 12, 3

Piece = tuple[int, int, int]  # a dispatch's number, and the columns and rows of its grid


def submissions(
    dispatches: Sequence[Dispatch], workgroups: Sequence[int], capacities: Sequence[int], per_dimension: int
) -> list[list[Piece]]:
    """There is at least one. `capacities` may be empty if all the work fits in one and no dispatch splits."""
    pieces = [
        (number, count, 1) if count <= per_dimension else (number, *_grid(count, per_dimension))
        for number, count in enumerate(workgroups)
        if count > 0
    ]
    batches, start, size = [], 0, _FIRST_BATCH
    while start + 2 * size <= len(pieces):
        batches.append(pieces[start : start + size])
        start, size = start + size, size * _BATCH_GROWTH
    batches.append(pieces[start:])
    if not capacities:
        return batches

    bounded: list[list[Piece]] = []
    for batch in batches:
        bounded.append([])
        load = 0.0
        for number, columns, rows in batch:
            own, share = [(number, columns, rows)], workgroups[number] / capacities[number]
            if dispatches[number].splits:
                columns, rows = _grid(workgroups[number], min(capacities[number], per_dimension))
                own, share = [(number, columns, row + 1) for row in range(rows)], share / rows
            for piece in own:
                if load and load + share > 1:
                    bounded.append([])
                    load = 0.0
                bounded[-1].append(piece)
                load += share
    return bounded


def _grid(workgroups: int, most_columns: int) -> tuple[int, int]:
    rows = -(-workgroups // most_columns)
    return -(-workgroups // rows), rows
