import shutil

import pytest

needs_compiler = pytest.mark.skipif(not shutil.which("gcc"), reason="TL2cgen needs a C compiler")
