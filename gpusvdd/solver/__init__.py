"""The QP, working-set SMO, the refinement loop and the screen, written once for every backend."""
