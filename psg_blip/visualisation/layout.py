"""Where a node-link diagram's nodes, arrows and labels go, so that no two labels overlap.

N: nodes   E: edges   B: the bends that an arrow may take   L: the places that its label may take
A point is (x, y) and a size is (width, height), in pixels.
"""

from dataclasses import dataclass

import networkx as nx
import numpy as np
from scipy.optimize import linear_sum_assignment

from .boxes import box_at, overlaps

EDGE_SIZE = (250, 175)  # how far an edge reaches across or down, before the diagram grows
NODE_MARGIN = np.array([28, 26])
GAP = 6  # between two labels
GROWTH = 1.15  # of the diagram, each time that some label has no room
MIN_SCALE_TO_CROSS = 1.2  # a smaller diagram grows rather than let an arrow cross a label

# Groups of nodes that no edge joins are set in rows. These three are in edge lengths.
ROW_WIDTH = 2.6
ROW_GAP = 0.55
COLUMN_GAP = 0.8

BENDS = np.array([0, 25, -25, 50, -50, 85, -85, 130, -130])  # (B,) offsets of an arrow's middle
ARROW_STEPS = 48  # the straight pieces of an arrow
LABEL_STEPS = np.array([24, 21, 27, 18, 30, 15, 33, 12, 36])  # (L,) steps along it, best first
LOOP_RADIUS = 42
ARROWHEAD_MARGIN = 18
CROSSED_LABEL_COST = 10
COVERED_ARROW_COST = 4


@dataclass
class Layout:
    """A diagram whose top left corner is at (0, 0)."""

    nodes: np.ndarray  # (N, 2) centres
    arrows: list[np.ndarray]  # the (points, 2) line of each edge
    labels: np.ndarray  # (E, 2) centres
    size: np.ndarray  # (2,)


def lay_out(
    node_sizes: np.ndarray, pairs: np.ndarray, label_sizes: np.ndarray, hints: np.ndarray
) -> Layout:
    """Lay a diagram out. It grows until every label has room.

    Args:
        node_sizes: (N, 2). Each node must be in some pair.
        pairs: (E, 2) subject and object of each edge.
        label_sizes: (E, 2) of the edges' labels.
        hints: (N, 2) positions to start from, such as those of the masks in the photo.

    Returns:
        The positions of the nodes, arrows and labels.
    """
    positions = _node_positions(pairs, hints)
    scale = 1.0
    while True:
        nodes = _without_overlaps(positions * scale * EDGE_SIZE, node_sizes)
        routes = _route_edges(nodes, node_sizes, pairs, label_sizes, scale)
        if routes is not None:
            break
        scale *= GROWTH

    arrows, labels = routes
    boxes = np.vstack([box_at(nodes, node_sizes), box_at(labels, label_sizes)])
    points = np.vstack([boxes.reshape(-1, 2), *arrows])
    origin = points.min(axis=0)
    return Layout(
        nodes=nodes - origin,
        arrows=[arrow - origin for arrow in arrows],
        labels=labels - origin,
        size=points.max(axis=0) - origin,
    )


def _node_positions(pairs: np.ndarray, hints: np.ndarray) -> np.ndarray:
    """(N, 2), with linked nodes about 1 apart. The connected components are set in rows."""
    graph = nx.Graph(pairs.tolist())
    components = [sorted(component) for component in nx.connected_components(graph)]
    positions = np.zeros((len(hints), 2))
    left = top = 0.0
    for nodes in sorted(components, key=len, reverse=True):
        component = _component_positions(graph, nodes, hints[nodes])
        right, bottom = positions.max(axis=0)
        if left and left + component[:, 0].max() > max(ROW_WIDTH, right):
            left = 0.0
            top = bottom + ROW_GAP
        positions[nodes] = component + (left, top)
        left = positions[nodes, 0].max() + COLUMN_GAP
    return positions


def _component_positions(graph: nx.Graph, nodes: list[int], hints: np.ndarray) -> np.ndarray:
    """(len(nodes), 2) positions by the Kamada-Kawai method, turned to be wider than high."""
    component = graph.subgraph(nodes)
    jitter = np.random.default_rng(0).random((len(nodes), 2)) / 9  # parts nodes with equal hints
    start = dict(zip(nodes, hints / 200 + jitter, strict=True))
    found = nx.kamada_kawai_layout(component, pos=start)

    edge_lengths = [np.hypot(*(found[a] - found[b])) for a, b in component.edges if a != b]
    positions = np.array([found[node] for node in nodes]) / np.median(edge_lengths or [1])

    _, _, principal_axes = np.linalg.svd(positions - positions.mean(axis=0))
    signs = np.where(principal_axes.diagonal() < 0, -1, 1)  # so that left stays left
    positions = positions @ principal_axes.T * signs
    return positions - positions.min(axis=0)


def _without_overlaps(nodes: np.ndarray, node_sizes: np.ndarray) -> np.ndarray:
    """The (N, 2) centres as they are or, if two nodes overlap, moved onto a staggered grid."""
    boxes = box_at(nodes, node_sizes + NODE_MARGIN)
    if overlaps(boxes, boxes).sum() <= len(nodes):  # each box overlaps itself
        return nodes

    # Every second cell of a row is used, and two cells are wider than any node.
    cell = (node_sizes.max(axis=0) + NODE_MARGIN) * (0.5, 1)
    last_column, last_row = nodes.max(axis=0) // cell
    rows, columns = np.mgrid[-2 : last_row + 3, -2 : last_column + 3]
    is_used = (rows + columns) % 2 == 0
    grid = np.column_stack([columns[is_used], rows[is_used]]) * cell
    if len(grid) < len(nodes):
        grid = np.arange(len(nodes))[:, None] * cell

    squared_distances = ((nodes[:, None] - grid) ** 2).sum(axis=-1)
    _, nearest = linear_sum_assignment(squared_distances)
    return grid[nearest]


def _candidate_arrows(start: np.ndarray, end: np.ndarray, scale: float) -> np.ndarray:
    """(B, ARROW_STEPS + 1, 2): parabolas from start to end, or loops if those are one point."""
    progress = np.linspace(0, 1, ARROW_STEPS + 1)
    if (start == end).all():
        # Circles through the node, in the complex plane. The first lies above it.
        directions = np.exp(2j * np.pi * (np.arange(len(BENDS)) / len(BENDS) - 0.25))
        circle = 1 - np.exp(2j * np.pi * progress)
        loops = LOOP_RADIUS * scale * directions[:, None] * circle
        return start + np.stack([1.6 * loops.real, loops.imag], axis=-1)

    step = end - start
    normal = np.array([step[1], -step[0]]) / np.hypot(*step)
    offsets = scale * BENDS[:, None] * 4 * progress * (1 - progress)
    return start + progress[:, None] * step + offsets[..., None] * normal


def _route_edges(
    nodes: np.ndarray,
    node_sizes: np.ndarray,
    pairs: np.ndarray,
    label_sizes: np.ndarray,
    scale: float,
) -> tuple[list[np.ndarray], np.ndarray] | None:
    """Give each edge, the shortest first, the arrow and the label position that cost least.

    Returns:
        The arrows and the (E, 2) centres of the labels, or None if the diagram must grow.
    """
    arrows = [np.zeros((0, 2))] * len(pairs)
    labels = np.zeros((len(pairs), 2))
    label_boxes = box_at(nodes, node_sizes + GAP)  # the nodes, and then the edges' labels so far
    arrow_boxes = np.zeros((0, 4))  # one for each point of the arrows so far

    lengths = np.hypot(*(nodes[pairs[:, 0]] - nodes[pairs[:, 1]]).T)
    for edge in np.argsort(lengths, kind="stable"):
        pair = pairs[edge]
        curves = _candidate_arrows(nodes[pair[0]], nodes[pair[1]], scale)
        is_visible = ~overlaps(box_at(curves, (0, 0)), label_boxes[pair]).any(axis=-1)
        boxes = box_at(curves[:, LABEL_STEPS], label_sizes[edge] + GAP)  # (B, L, 4)

        crosses = overlaps(box_at(curves, (GAP, GAP)), label_boxes).any(axis=1)
        crosses[:, pair] = False
        costs = (
            CROSSED_LABEL_COST * crosses.sum(axis=1, keepdims=True)
            + COVERED_ARROW_COST * overlaps(boxes, arrow_boxes).any(axis=-1)
            + np.abs(BENDS[:, None]) / 50
            + np.abs(LABEL_STEPS - ARROW_STEPS / 2) / 12
        )  # (B, L)
        costs[overlaps(boxes, label_boxes).any(axis=-1)] = np.inf
        costs[_hides_arrowhead(curves, is_visible, label_sizes[edge])] = np.inf
        costs[is_visible.sum(axis=1) < 2] = np.inf

        max_cost = CROSSED_LABEL_COST if scale < MIN_SCALE_TO_CROSS else np.inf
        if costs.min() >= max_cost:
            return None
        bend, place = np.unravel_index(costs.argmin(), costs.shape)
        arrows[edge] = curves[bend, is_visible[bend]]
        labels[edge] = curves[bend, LABEL_STEPS[place]]
        label_boxes = np.vstack([label_boxes, boxes[bend, place]])
        arrow_boxes = np.vstack([arrow_boxes, box_at(arrows[edge], (2, 2))])
    return arrows, labels


def _hides_arrowhead(
    curves: np.ndarray, is_visible: np.ndarray, label_size: np.ndarray
) -> np.ndarray:
    """(B, L): whether the label would lie on the last point that the object's node leaves free."""
    last_visible = ARROW_STEPS - is_visible[:, ::-1].argmax(axis=1)
    tips = curves[np.arange(len(curves)), last_visible]
    distances = np.abs(curves[:, LABEL_STEPS] - tips[:, None])
    return (distances < label_size / 2 + ARROWHEAD_MARGIN).all(axis=-1)
