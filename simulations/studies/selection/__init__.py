"""`eduplanner study selection`: how well each method chooses, against the simulator's truth."""
