"""Runs graphs. `head` says what to ask of a `runner`, which has it done by the `planner` or the `reference`."""
