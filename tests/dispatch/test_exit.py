import subprocess
import sys

PROGRAM = """
import threading, samebits
samebits.enable()
threading.Thread(target=threading.Event().wait, daemon=True).start()
"""


def test_exit_is_silent_while_a_daemon_thread_runs():
    run = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
