"""The results that are compared for each kind of stored object."""

import numpy as np
import pyarrow.parquet as pq

import modalcore as mc


def compute_modal_model_results(model, inputs):
    names = ("shapes", "omega", "coordinates", "node_ids", "components")
    return {name: getattr(model, name) for name in names} | model.cells


def compute_reconstructor_results(reconstructor, inputs):
    frames = inputs["frames"]
    return {
        "field": reconstructor.predict(frames),
        "std": reconstructor.predict_std(frames),
        "noise_std": reconstructor.noise_std,
        "sensor_names": reconstructor.sensor_names or (),
    }


def compute_forest_results(forest, inputs):
    return {"predictions": forest.predict(inputs["features"]).astype(str)}


def compute_detector_results(detector, inputs):
    assessment = detector.assess(inputs["features"], inputs["temperature"])
    return {"scores": assessment.scores, "novel": assessment.novel, "threshold": assessment.threshold}


def compute_classifier_results(classifier, inputs):
    return {"states": classifier.predict(inputs["features"]).astype(str)}


def compute_surrogate_results(surrogate, inputs):
    omega, shapes = surrogate([1, 2, 3], [0.1, 0.45, 0.8])
    return {"omega": omega, "shapes": shapes}


def compute_rule_results(rule, inputs):
    measurements = inputs["omega"], inputs["shapes"]
    return {"posterior": rule.posterior(*measurements), "decisions": rule.decide(*measurements)}


RESULT_FUNCTIONS = {
    "modal_model": compute_modal_model_results,
    "reconstructor": compute_reconstructor_results,
    "forest": compute_forest_results,
    "novelty_detector": compute_detector_results,
    "state_classifier": compute_classifier_results,
    "surrogate": compute_surrogate_results,
    "decision_rule": compute_rule_results,
}


def compute_model_results(path, inputs):
    """Load the model at `path`, which is named KIND.VARIANT.mcz, and evaluate it on `inputs`."""
    kind = path.name.split(".")[0]
    return RESULT_FUNCTIONS[kind](mc.load(path), inputs)


def compute_database_results(directory):
    if directory.name == "features":
        table = mc.database.read_features(directory).table
    else:
        table = pq.read_table(directory)
    results = {}
    for name in table.column_names:
        values = table[name].to_numpy()
        results[name] = values.astype(str) if values.dtype == object else values
    if directory.name == "samples":
        results["mean"] = np.asarray(mc.database.feature_statistics(directory).mean)
    return results
