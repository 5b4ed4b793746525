"""Which regions to tune, which candidates to try, and the run that measures them."""
