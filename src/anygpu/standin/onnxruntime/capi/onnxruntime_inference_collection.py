from anygpu_standin import share

from .. import *  # noqa: F403

share(__name__)
