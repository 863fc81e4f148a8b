"""Prediction in stages: `options` checks the arguments, `predictor` does one frame, and `job` does a source."""
