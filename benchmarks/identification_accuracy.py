"""Scores identification on simulated records: `python -m benchmarks.identification_accuracy --help`."""

import argparse

import modalcore as mc
from benchmarks.identification_peers import identify_with_koma, identify_with_pyoma2
from tests.reference.identification import SCENARIOS, score_identifications, simulate_record

FIRST_SEED = 1000
METHODS = {"modalcore": mc.identify_modes, "KOMA": identify_with_koma, "pyOMA2": identify_with_pyoma2}
FORMATS = {
    "found": ".1%",
    "spurious": ".2f",
    "frequency error": ".2%",
    "damping error": ".0%",
    "frequency coverage": ".1%",
    "damping coverage": ".1%",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=METHODS, default="modalcore")
    parser.add_argument("--seeds", type=int, default=50)
    arguments = parser.parse_args()
    identify = METHODS[arguments.method]
    print(f"| Scenario | {' | '.join(name.capitalize() for name in FORMATS)} |")
    print("| --- " * (len(FORMATS) + 1) + "|")
    for scenario, options in SCENARIOS.items():
        records = [simulate_record(FIRST_SEED + seed, **options) for seed in range(arguments.seeds)]
        score = score_identifications(records, [identify(record.signals, record.fs) for record in records])
        cells = [format(score[name], spec).replace("nan%", "-") for name, spec in FORMATS.items()]
        print(f"| {scenario} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
