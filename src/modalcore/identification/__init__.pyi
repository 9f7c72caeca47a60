from .automatic import identify_modes as identify_modes
from .tracker import ModeTracker as ModeTracker
from .tracker import TrackUpdate as TrackUpdate
from .tracking import ModeTracks as ModeTracks
from .tracking import track_modes as track_modes
