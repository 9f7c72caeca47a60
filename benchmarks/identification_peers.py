"""KOMA's and pyOMA2's covariance-driven SSI with their own automatic pole selection."""

import logging
import warnings

import numpy as np

from modalcore.modal import IdentifiedModes

N_BLOCK_ROWS = 24
MAX_ORDER = 60


def identify_with_koma(signals, fs):
    """Stable poles of the even orders, clustered by HDBSCAN. It gives no uncertainty."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from koma import clustering, oma

        orders = np.arange(2, MAX_ORDER + 1, 2)
        poles = oma.covssi(signals.T, fs, N_BLOCK_ROWS, orders, showinfo=False)
        criteria = {"freq": 0.02, "damping": 0.2, "mac": 0.05}
        valid_range = {"freq": [0, np.inf], "damping": [0, 0.15]}
        stable = oma.find_stable_poles(*poles, 4, stabcrit=criteria, valid_range=valid_range)
        scaling = {"mac": 1, "lambda_real": 1, "lambda_imag": 1}
        clusterer = clustering.PoleClusterer(*stable[:3], min_samples=5, min_cluster_size=11, scaling=scaling)
        damping_ratios, omega, shapes, *_ = clustering.group_clusters(*clusterer.postprocess(0.5))
    return IdentifiedModes(
        "KOMA",
        np.array([np.median(cluster) for cluster in omega]) / (2 * np.pi),
        np.array([cluster[:, cluster.shape[1] // 2] for cluster in shapes]).reshape(-1, len(signals)).T,
        damping_ratios=np.array([np.median(cluster) for cluster in damping_ratios]),
    )


def identify_with_pyoma2(signals, fs, *, with_uncertainty=False):
    """The even orders, clustered by pyOMA2's preset after Neu et al."""
    logging.disable(logging.INFO)
    from pyoma2.algorithms import SSI
    from pyoma2.algorithms.data.run_params import Clustering
    from pyoma2.setup import SingleSetup

    setup = SingleSetup(signals.T, fs=fs)
    ssi = SSI(name="ssi", method="cov", br=N_BLOCK_ROWS, ordmax=MAX_ORDER, step=2, calc_unc=with_uncertainty)
    setup.add_algorithms(ssi)
    setup.run_by_name("ssi")
    ssi.add_clustering(Clustering(name="modes", quick="Neu"))
    ssi.run_all_clustering()
    result = ssi.result.clustering_results["modes"]
    return IdentifiedModes("pyOMA2", result.Fn, result.Phi, damping_ratios=result.Xi)
