"""What is minimised: a loss, a penalty, and the coordinates in which solvers see the two."""
