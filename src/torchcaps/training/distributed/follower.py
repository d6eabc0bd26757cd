"""The program of each further process that `--devices` starts."""

import os
import pickle
import signal
import sys
import warnings
from contextlib import nullcontext, suppress
from importlib import import_module

from torchcaps.errors import TorchcapsError, TorchcapsWarning, command_line


def main() -> int:
    # Ctrl-C reaches every process of the terminal. The leader tells the others when to stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore", TorchcapsWarning)
    from torchcaps.training.api import train_in_team
    from torchcaps.training.distributed.launch import join_local_team

    assignment = pickle.load(sys.stdin.buffer)  # from the process that started this one
    for module in assignment.modules:
        with suppress(ImportError):  # If the run needs it, opening the run says so.
            import_module(module)
    print("ready", flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        spelling = command_line() if assignment.on_command_line else nullcontext()
        with spelling, join_local_team(assignment) as team:
            train_in_team(team, assignment.device, *assignment.job)
    except KeyboardInterrupt:
        return 130
    except TorchcapsError as error:
        # A lost process is the leader's to report.
        if not isinstance(error.__cause__, RuntimeError):
            print(f"Process {assignment.rank}: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
