import copy

import numpy as np
import pytest

from modalcore._core.immutable import Immutable


class Fitted(Immutable):
    def __init__(self):
        self._set_attributes(weights=np.ones(2))


@pytest.mark.parametrize("fitted", [Fitted(), copy.deepcopy(Fitted())], ids=["original", "copy"])
def test_every_form_of_assignment_raises(fitted):
    for name in ("weights", "misspelled"):
        with pytest.raises(AttributeError, match=f"Fitted.{name} is read-only"):
            setattr(fitted, name, 1)
    with pytest.raises(AttributeError, match="read-only"):
        del fitted.weights
    with pytest.raises(ValueError, match="read-only"):
        fitted.weights[0] = 2
