"""Hot spots: the distinct locations at which fatigue damage peaks."""

import numpy as np

from modalcore.modal.model import ModalModel
from modalcore.reconstruction.fatigue.damage import FatigueDamage

_DEFAULT_SPACING_SHARE = 0.05
_BLOCK_NODES = 4096


def find_hot_spots(
    model: ModalModel, points: np.ndarray, fatigue: FatigueDamage, count: int, min_spacing: float | None
) -> np.ndarray:
    """Return up to `count` indices into `points`, by falling damage, with one for a node at most.

    A hot spot is worse than its nearest nodes and than all within `min_spacing`, which by default is 5% of
    the model's diagonal. The largest range decides between equal damages, as below a cut-off.
    """
    from scipy.spatial import KDTree

    order = np.lexsort((-fatigue.max_ranges, -fatigue.damage))
    order = order[np.sort(np.unique(model.node_ids[points[order]], return_index=True)[1])]
    # Without coordinates, consecutive node numbers are the best available sign of adjacency.
    all_locations = model.node_ids[:, None] if model.coordinates is None else model.coordinates
    extents = np.ptp(all_locations, axis=0)
    if min_spacing is None:
        min_spacing = _DEFAULT_SPACING_SHARE * float(np.linalg.norm(extents))
    locations = all_locations[points[order]]  # a node's index is now its rank
    tree = KDTree(locations, balanced_tree=False)
    n_neighbours = min(3 ** int(np.count_nonzero(extents)), len(order))
    # A few selected points are not a mesh, and their nearest ones may be far away.
    is_whole_mesh = len(order) == np.count_nonzero(model.components == model.components[points[order[0]]])
    ranks: list[int] = []
    for start in range(0, len(order), _BLOCK_NODES):
        candidates = np.arange(start, min(start + _BLOCK_NODES, len(order)))
        if is_whole_mesh:
            nearest = tree.query(locations[candidates], k=range(1, n_neighbours + 1))[1]
            candidates = candidates[nearest.min(axis=1) >= candidates]
        for rank in candidates.tolist():
            if rank and not fatigue.max_ranges[order[rank]]:
                return order[ranks]
            if min(tree.query_ball_point(locations[rank], min_spacing)) == rank:
                ranks.append(rank)
            if len(ranks) == count:
                return order[ranks]
    return order[ranks]
