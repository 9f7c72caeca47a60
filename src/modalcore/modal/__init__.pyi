from .correlation import ModePairs as ModePairs
from .correlation import mac as mac
from .correlation import pair_modes as pair_modes
from .features import feature_names as feature_names
from .features import flexibility as flexibility
from .features import modal_features as modal_features
from .features import unit_shapes as unit_shapes
from .model import ModalModel as ModalModel
