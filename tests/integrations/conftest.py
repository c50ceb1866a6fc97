"""The tests that take long or need large packages. `scripts/test --all` installs those and runs this folder."""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "examples" / "python"))

# The packages read these as they are imported. The last keeps Ray on the loopback address, on any system.
os.environ.update(ORT_DISABLE_TELEMETRY="1", RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
