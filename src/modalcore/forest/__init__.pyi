from .building import compile_forest as compile_forest
from .building import grow_forest as grow_forest
from .compiled import CompiledForest as CompiledForest
from .training import train_forest as train_forest
