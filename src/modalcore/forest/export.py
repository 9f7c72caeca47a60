"""Conversion of a node table to a Treelite model."""

from typing import Any

import numpy as np

from modalcore_kernels.forest.prediction import NodeTable


def _decode_thresholds(keys: np.ndarray) -> np.ndarray:
    """Return the float32 values whose sort keys are `keys`."""
    signed = keys.astype(np.int64) - 0x80000000
    return np.copysign(np.abs(signed).astype(np.uint32).view(np.float32), signed)


def build_treelite_model(table: NodeTable, n_features: int, class_counts: list[int] | None) -> Any:
    """Return the model of a table. `class_counts` has an entry for each output, or is None for regression."""
    from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation

    n_values = table.leaf_values.shape[1]
    counts = class_counts or [1] * n_values
    builder = ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=Metadata(
            num_feature=n_features,
            task_type="kMultiClf" if class_counts else "kRegressor",
            average_tree_output=True,
            num_target=len(counts),
            num_class=counts,
            leaf_vector_shape=(len(counts), max(counts)),
        ),
        tree_annotation=TreeAnnotation(
            num_tree=len(table.roots),
            target_id=[-1 if len(counts) > 1 else 0] * len(table.roots),
            class_id=[-1 if max(counts) > 1 else 0] * len(table.roots),
        ),
        postprocessor=PostProcessorFunc(name="identity_multiclass" if class_counts else "identity"),
        base_scores=[0.0] * n_values,
    )
    columns = [0, *table.columns.tolist()]
    leaves = (table.leaf_values if n_values > 1 else table.leaf_values[:, 0]).tolist()
    for tree in np.split(table.nodes, table.roots[1:]):
        builder.start_tree()
        thresholds = _decode_thresholds(tree[:, 1]).tolist()
        for node, (link, leaf) in enumerate(tree.tolist()):
            builder.start_node(node)
            if link:
                offset, key_column = divmod(link, 1 << table.shift)
                feature, nan_goes_right = divmod(columns[key_column], 2)
                builder.numerical_test(
                    feature_id=feature,
                    threshold=thresholds[node],
                    default_left=not nan_goes_right,
                    opname="<=",
                    left_child_key=node + offset,
                    right_child_key=node + offset + 1,
                )
            else:
                builder.leaf(leaves[leaf])
            builder.end_node()
        builder.end_tree()
    return builder.commit()
