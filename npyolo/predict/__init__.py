"""From a picture to its result: `options` checks the arguments, `predictor` does one frame, `job` a source."""
