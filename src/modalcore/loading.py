"""Opening saved models."""

from __future__ import annotations

import pkgutil
from typing import Any

from modalcore._core.files import PathLike
from modalcore._core.storage import read_state
from modalcore.errors import FileFormatError

# A file names a kind, never a class, so it cannot trigger any other import.
_CLASSES = {
    "decision_rule": "modalcore.risk:DecisionRule",
    "dynamic_reconstructor": "modalcore.reconstruction:DynamicReconstructor",
    "forest": "modalcore.forest:CompiledForest",
    "modal_model": "modalcore.modal:ModalModel",
    "mode_tracker": "modalcore.identification:ModeTracker",
    "novelty_detector": "modalcore.condition:NoveltyDetector",
    "reconstructor": "modalcore.reconstruction:Reconstructor",
    "state_classifier": "modalcore.condition:StateClassifier",
    "surrogate": "modalcore.risk:Surrogate",
}


def load(path: PathLike) -> Any:
    """Open a file that a ``save`` method wrote, in this or an earlier release.

    Parameters
    ----------
    path : path-like
        The ``.mcz`` file. It holds arrays and JSON only, so loading it runs no code.

    Returns
    -------
    object
        An instance of the class that was saved, such as a `Reconstructor` or a `ModalModel`.

    Raises
    ------
    FileFormatError
        If the file is corrupt, is not a saved model, or has a newer format version.

    Examples
    --------
    >>> mc.ModalModel([[1.0], [2.0]], omega=[10.0]).save("model.mcz")
    >>> mc.load("model.mcz").omega.tolist()
    [10.0]
    """
    kind, state = read_state(path)
    if str(kind) not in _CLASSES:
        raise FileFormatError(f"{path} holds a {kind!r}, which this release does not know: upgrade modalcore")
    storable = pkgutil.resolve_name(_CLASSES[kind])
    try:
        return storable._from_state(state)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise FileFormatError(f"{path} is damaged: {cause}") from error
