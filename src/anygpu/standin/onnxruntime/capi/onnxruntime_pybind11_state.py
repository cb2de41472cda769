from anygpu_standin import share

from anygpu import *  # noqa: F403
from anygpu.errors import *  # noqa: F403
from anygpu.errors import Fail

# Programs name these where they catch errors. anygpu raises none of them.
DeviceReset, EngineError, ModelLoaded, NoModel, NotFound = (
    type(name, (Fail,), {}) for name in ("DeviceReset", "EngineError", "ModelLoaded", "NoModel", "NotFound")
)

share(__name__)
