from .eigensolve import solve_modes as solve_modes
from .failure import failure_probability as failure_probability
from .frame import Frame as Frame
from .loads import random_pressure_states as random_pressure_states
from .plate import plate_model as plate_model
from .response import harmonic_response as harmonic_response
from .scenarios import damage_scenarios as damage_scenarios
from .structure import Structure as Structure
