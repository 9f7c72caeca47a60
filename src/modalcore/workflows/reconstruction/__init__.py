"""The reconstruction workflows: from a file of modes to full fields and their fatigue."""

from modalcore.workflows.reconstruction.fatigue import FatigueResult, assess_fatigue
from modalcore.workflows.reconstruction.fitting import FitResult, fit_reconstructor
from modalcore.workflows.reconstruction.placement import PlacementResult, place_sensors
from modalcore.workflows.reconstruction.plate_demo import PlateDemoResult, run_plate_demo
from modalcore.workflows.reconstruction.recording import ReconstructionResult, reconstruct_field
from modalcore.workflows.reconstruction.streaming import StreamResult, stream_field
from modalcore.workflows.reconstruction.tower_demo import TowerDemoResult, run_tower_demo

__all__ = [
    "FatigueResult",
    "FitResult",
    "PlacementResult",
    "PlateDemoResult",
    "ReconstructionResult",
    "StreamResult",
    "TowerDemoResult",
    "assess_fatigue",
    "fit_reconstructor",
    "place_sensors",
    "reconstruct_field",
    "run_plate_demo",
    "run_tower_demo",
    "stream_field",
]
