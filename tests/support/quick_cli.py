"""The real command line with a short recipe, for tests that are not about how well it learns.

No flag sets the number of steps, and the full number takes a minute or two for each training.
"""

import sys
from functools import partial

QUICK_COMMAND = [sys.executable, __file__]
FEW_STEPS = {"warm_steps": 75, "simulated_episodes": 10}

if __name__ == "__main__":
    from shotpick_cli import app, main  # noqa: F401 (it reads the real settings as it loads)
    from shotpick_cli.commands import demo

    demo._COMMAND = QUICK_COMMAND  # It trains in a process of its own.
    if sys.argv[1] == "train":
        import shotpick_training as training

        training.TrainSettings = partial(training.TrainSettings, **FEW_STEPS)
    main()
