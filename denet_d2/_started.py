"""When the package was imported. It comes first, so that --minutes counts PyTorch's import."""

import time

STARTED = time.time()
