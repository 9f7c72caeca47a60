from .features import FeatureRecipe as FeatureRecipe
from .features import RecordFeatures as RecordFeatures
from .simulation import KW51_FREQUENCIES as KW51_FREQUENCIES
from .simulation import KW51_RETROFIT as KW51_RETROFIT
from .simulation import write_simulated_archive as write_simulated_archive
