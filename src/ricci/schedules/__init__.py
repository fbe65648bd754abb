"""A fused group, a device's capabilities and some parameters become kernel IR."""

from typing import Any

from ricci.ir import kernel
from ricci.ir.builder import Builder
from ricci.schedules.bins import ThreadBins
from ricci.schedules.capabilities import Capabilities
from ricci.schedules.contraction.threads import ThreadContraction
from ricci.schedules.contraction.vectors import VectorContraction
from ricci.schedules.cut_loops import report_cut_loops
from ricci.schedules.matrix.contraction import MatrixContraction
from ricci.schedules.matrix.streaming import MatrixStreaming
from ricci.schedules.nest import AFTER_ALL_ROWS, FAULT, Nest
from ricci.schedules.ragged import ThreadRagged, VectorRagged
from ricci.schedules.recurrence import ThreadRecurrence, VectorRecurrence
from ricci.schedules.rows.and_columns import RowsAndColumns
from ricci.schedules.rows.threads import ThreadRows
from ricci.schedules.rows.vectors import VectorRows
from ricci.schedules.scan.threads import ThreadScan
from ricci.schedules.scan.vectors import VectorScan
from ricci.schedules.scatter import ThreadScatter, VectorScatter
from ricci.schedules.schedule import Schedule
from ricci.schedules.streaming.threads import ThreadStreaming
from ricci.schedules.streaming.vectors import VectorStreaming


def schedule_for(nest: Nest, device: Capabilities) -> Schedule[Any]:
    if nest.steps:
        return (VectorRecurrence if device.vector_bytes else ThreadRecurrence)(nest, device)
    if nest.span:
        return (VectorRagged if device.vector_bytes else ThreadRagged)(nest, device)
    if (
        nest.sides
        and device.matrix
        and (found := (MatrixStreaming if nest.width else MatrixContraction).of(nest, device))
    ):
        return found
    if nest.width:
        return (VectorStreaming if device.vector_bytes else ThreadStreaming)(nest, device)
    if nest.sides:
        return (VectorContraction if device.vector_bytes else ThreadContraction)(nest, device)
    if any(fold.level == AFTER_ALL_ROWS - 1 for fold in nest.folds):
        return RowsAndColumns(nest, device)
    if nest.scans or not all(fold.monoid.commutes for fold in nest.folds):
        return (VectorScan if device.vector_bytes else ThreadScan)(nest, device)
    if nest.scatters and (binned := ThreadBins.of(nest, device)):
        return binned
    if nest.scatters:
        return (VectorScatter if device.vector_bytes else ThreadScatter)(nest, device)
    return (VectorRows if device.vector_bytes else ThreadRows)(nest, device)


def finish(nest: Nest, built: Builder, cut_short: int) -> kernel.Kernel:
    """The kernel, taking as parameters whatever its body uses. `cut_short` is that fault's number, or 0."""
    if cut_short:
        report_cut_loops(built, cut_short)
    body = tuple(built.body)
    buffers = (
        *nest.tensors,
        *([FAULT] if cut_short or any(put.buffer is FAULT for put in nest.puts) else []),
    )
    block = built.threads, built.resident_blocks, built.cluster
    shared = tuple(sorted(built.buffers, key=lambda buffer: -buffer.boundary))  # which needs no padding
    return kernel.Kernel(buffers, kernel.numbers_in(body), shared, body, *block)
