"""The paper's experiment, repeated in the simulated tutor."""
