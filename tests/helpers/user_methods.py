"""Methods that misbehave on cue, in a file as a user's would be."""

from pathlib import Path

_SOURCE = '''
import os, queue, signal, threading, time
from pathlib import Path
from acmap.methods.acmap import ACMap

HERE = Path(__file__).parent


class Gated(ACMap):
    """Notes each task that it starts, and waits before the third while the file `hold` exists."""

    def learn(self, task):
        with (HERE / "started").open("a") as notes:
            print(task.index, file=notes)
        while task.index == 2 and (HERE / "hold").exists():
            (HERE / "holding").write_text(str(os.getpid()))
            time.sleep(0.05)
        super().learn(task)


class Raises(ACMap):
    def learn(self, task):
        print("chatter")
        if task.index == 1 and not (HERE / "mended").exists():
            raise RuntimeError("no luck")
        super().learn(task)


class Vanishes(ACMap):
    def learn(self, task):
        os._exit(0)


class LeavesAThread(ACMap):
    def setup(self):
        super().setup()
        threading.Thread(target=queue.Queue().get).start()


class Dies(ACMap):
    def learn(self, task):
        if task.index == 1 and not (HERE / "mended").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        super().learn(task)
'''


class UserFile:
    def __init__(self, folder):
        self.path = Path(folder) / "mine.py"
        self.path.write_text(_SOURCE)
        self.hold, self.holding, self.mended = (Path(folder) / name for name in ("hold", "holding", "mended"))

    def __getitem__(self, name):
        return f"{self.path}:{name}"

    @property
    def started_tasks(self):
        return [int(line) for line in self.path.with_name("started").read_text().split()]
