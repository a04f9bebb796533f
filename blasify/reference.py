"""In a checkout, makes the folder `reference/` into `blasify.reference`. A wheel has it here."""

import sys
from importlib import util
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reference import *  # noqa: F403
else:
    _start = Path(__file__).resolve().parents[1] / "reference" / "__init__.py"
    _spec = util.spec_from_file_location(__name__, _start)
    sys.modules[__name__] = util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[__name__])
