"""A study whose probability of failure comes from nonlinear time histories in OpenSees.

An invented two-storey steel frame is shaken by simulated ground motions, with plastic hinges and the
P-delta effect of its weight. For each damage state and record, bisection finds the intensity at which a
storey drifts by 4%. The intensity of the next earthquake is lognormal, which gives P(failure).

It needs `pip install openseespy`, whose licence is free for research, education and internal use.
Units are newtons, metres and kilograms; costs are in thousands.
"""

import numpy as np
import openseespy.opensees as ops
from scipy import signal, stats

import modalcore as mc

GRAVITY = 9.81
STOREY_HEIGHT = 3.5
NODES = [[0, 0], [6, 0], [0, 3.5], [6, 3.5], [0, 7], [6, 7]]
ELEMENTS = [[0, 2], [1, 3], [2, 4], [3, 5], [2, 3], [4, 5]]
ZONES = {"lower columns": [0, 1], "upper columns": [2, 3]}
AXIAL_STIFFNESS = 2.5e9
BENDING_STIFFNESS = np.array([3e7, 3e7, 2e7, 2e7, 6e7, 6e7])
PLASTIC_MOMENT = np.array([3e5, 3e5, 2.2e5, 2.2e5, 6e5, 6e5])
NODE_MASS = 15e3
HARDENING_RATIO = 0.002
DAMPING_RATIO = 0.03
MAX_DRIFT = 0.04
TIME_STEP = 0.02
PEAK_ACCELERATION = stats.lognorm(0.6, scale=0.25 * GRAVITY)

FRAME = mc.structures.Frame(
    NODES,
    ELEMENTS,
    supports={0: "fixed", 1: "fixed"},
    axial_stiffness=AXIAL_STIFFNESS,
    bending_stiffness=BENDING_STIFFNESS,
    node_mass=NODE_MASS,
    zones=ZONES.values(),
)
FIRST_OMEGA = FRAME.to_modal_model(1).omega[0]


def build_opensees_model(loss):
    """Build the frame with each zone's stiffness and strength reduced by `loss`."""
    remaining = np.append(1 - loss, 1)[FRAME.element_zone]
    ops.wipe()
    ops.model("basic", "-ndm", 2, "-ndf", 3)
    for node, position in enumerate(FRAME.nodes):
        ops.node(node, *position)
        if FRAME.is_supported[node].all():
            ops.fix(node, 1, 1, 1)
        else:
            ops.mass(node, NODE_MASS, NODE_MASS, 0.0)
    ops.geomTransf("PDelta", 1)
    for element, (ends, scale) in enumerate(zip(ELEMENTS, remaining, strict=True)):
        ops.uniaxialMaterial("Elastic", 2 * element, scale * AXIAL_STIFFNESS)
        bending = scale * PLASTIC_MOMENT[element], scale * BENDING_STIFFNESS[element], HARDENING_RATIO
        ops.uniaxialMaterial("Steel01", 2 * element + 1, *bending)
        ops.section("Aggregator", element, 2 * element, "P", 2 * element + 1, "Mz")
        ops.beamIntegration("Lobatto", element, element, 4)
        ops.element("forceBeamColumn", element, *ends, 1, element)


def configure_analysis(kind, *integrator):
    ops.wipeAnalysis()
    ops.constraints("Plain")
    ops.numberer("Plain")
    ops.system("BandGeneral")
    ops.test("NormDispIncr", 1e-7, 50)
    ops.algorithm("KrylovNewton")
    ops.integrator(*integrator)
    ops.analysis(kind)


def start_analysis():
    """Apply the frame's weight, and set up the time integration."""
    ops.timeSeries("Constant", 1)
    ops.pattern("Plain", 1, 1)
    for node in range(2, len(NODES)):
        ops.load(node, 0.0, -NODE_MASS * GRAVITY, 0.0)
    configure_analysis("Static", "LoadControl", 0.0)
    ops.analyze(1)
    ops.rayleigh(2 * DAMPING_RATIO * FIRST_OMEGA, 0.0, 0.0, 0.0)
    configure_analysis("Transient", "Newmark", 0.5, 0.25)


def check_failure(loss, accelerations):
    """Return whether the ground `accelerations` make a storey drift by more than `MAX_DRIFT`."""
    build_opensees_model(loss)
    start_analysis()
    ops.timeSeries("Path", 2, "-dt", TIME_STEP, "-values", *accelerations)
    ops.pattern("UniformExcitation", 2, 1, "-accel", 2)
    for _ in range(len(accelerations) - 1):
        # A step that does not converge is no evidence of collapse.
        if ops.analyze(1, TIME_STEP) and ops.analyze(20, TIME_STEP / 20):
            raise RuntimeError(f"OpenSees did not converge at {ops.getTime():g} s with loss={loss}")
        floor, roof = ops.nodeDisp(2, 1), ops.nodeDisp(4, 1)
        if max(abs(floor), abs(roof - floor)) > MAX_DRIFT * STOREY_HEIGHT:
            return True
    return False


def find_failure_intensity(loss, record, n_bisections=7):
    """Return the peak acceleration, from 0.02 g to 4 g, at which `record` makes the frame fail."""
    bounds = np.array([0.02, 4]) * GRAVITY
    for _ in range(n_bisections):
        intensity = stats.gmean(bounds)
        bounds[int(check_failure(loss, intensity * record))] = intensity
    return stats.gmean(bounds)


def simulate_ground_motion(rng, duration=8.0):
    """Return band-limited noise under an envelope, with a peak of 1."""
    time = np.arange(0, duration, TIME_STEP)
    band = signal.butter(2, [0.4, 4], "bandpass", fs=1 / TIME_STEP, output="sos")
    record = signal.sosfilt(band, rng.standard_normal(len(time))) * time**2 * np.exp(-8 * time / duration)
    return record / abs(record).max()


def build_study(n_records=8, severities=(0, 0.2, 0.4, 0.6, 0.8), seed=0):
    """Return the study, and P(failure) with its standard error, each (n_zones, n_severities)."""
    rng = np.random.default_rng(seed)
    records = [simulate_ground_motion(rng) for _ in range(n_records)]
    scenarios = mc.structures.damage_scenarios(FRAME.n_zones, listed=range(FRAME.n_zones))
    intensities = [
        [[find_failure_intensity(severity * zones, record) for record in records] for severity in severities]
        for zones in scenarios[1:]
    ]
    samples = PEAK_ACCELERATION.sf(intensities)
    probabilities = samples.mean(axis=2)

    def interpolate_probability(scenario, severity):
        curves = np.exp([np.interp(severity, severities, np.log(row)) for row in probabilities])
        return curves[scenario - 1, np.arange(len(scenario))]

    surrogate = mc.risk.Surrogate.from_structure(
        FRAME, FRAME.dofs([2, 4], "x"), n_modes=2, scenarios=scenarios, max_severity=severities[-1]
    )
    study = mc.risk.Study(
        surrogate,
        prior=mc.risk.DamagePrior(probability=0.05),
        noise=mc.risk.Noise("observability", frequency_cov=0.02),
        costs=mc.risk.Costs(false_alarm=20, missed=100, failure=5000, repair=100),
        failure_probability=interpolate_probability,
        zone_names=list(ZONES),
    )
    return study, probabilities, stats.sem(samples, axis=2)


if __name__ == "__main__":
    study, probabilities, std_errors = build_study()
    for name, row, errors in zip(ZONES, probabilities, std_errors, strict=True):
        print(
            f"P(failure), {name}:", ", ".join(f"{p:.3f} ± {e:.3f}" for p, e in zip(row, errors, strict=True))
        )
    risk = study.bayes_risk([0, 1])
    print(f"Expected cost: {risk.value:.2f} with two sensors, {risk.no_monitoring:.2f} without")
