from anygpu import *  # noqa: F403
from anygpu.errors import *  # noqa: F403
