"""Workloads of the kernels that only some formats reach: streamed lines, and float64 forest thresholds."""

from io import BytesIO

import numpy as np

from modalcore.workflows.kernels.workloads.common import FLOAT_TYPES, Benchmark, draw_normal

BENCHMARKS: tuple[Benchmark, ...] = ()


def warm_up() -> None:
    """Run each kernel of the area once."""
    from treelite import model_builder

    import modalcore as mc
    from modalcore.io.lines import make_line_writer

    make_line_writer(BytesIO(), {"field": np.zeros(2)}, ["a", "b"], as_json=False)(None)

    builder = model_builder.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=model_builder.Metadata(2, "kMultiClf", True, 1, [2], (1, 2)),
        tree_annotation=model_builder.TreeAnnotation(1, [0], [-1]),
        postprocessor=model_builder.PostProcessorFunc("identity_multiclass"),
        base_scores=[0.0, 0.0],
    )
    builder.start_tree()
    builder.start_node(0)
    builder.numerical_test(0, 0.1, default_left=True, opname="<=", left_child_key=1, right_child_key=2)
    builder.end_node()
    for key, probabilities in (1, [1.0, 0.0]), (2, [0.0, 1.0]):
        builder.start_node(key)
        builder.leaf(probabilities)
        builder.end_node()
    builder.end_tree()
    forest = mc.compile_forest(builder.commit())
    for dtype in FLOAT_TYPES:
        forest.predict_proba(draw_normal(4, 2).astype(dtype))
