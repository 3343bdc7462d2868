"""Makes optimizers capturable, with hyperparameters that change between steps."""
