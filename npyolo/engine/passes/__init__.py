"""The planner's passes, each a function from graph to graph. `planner.PASSES` has their order."""
