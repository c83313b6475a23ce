"""The process that a supervisor starts."""

import sys
import traceback

from acmap.benchmarks.execution.supervisor import BAD_DEVICE
from acmap.support.errors import DeviceError
from acmap.support.process import collect_old_objects_seldom, leave

if __name__ == "__main__":
    collect_old_objects_seldom()
    try:
        from acmap.benchmarks.execution.worker import main

        main(*sys.argv[1:])
    except DeviceError:
        leave(BAD_DEVICE)
    except Exception:
        traceback.print_exc()
        leave(1)
    leave(0)
