from modalcore.demos.tower import write_tower_inputs
from modalcore.demos.tower_model import simulate_tower


def write(directory):
    write_tower_inputs(simulate_tower(duration=120), directory)
