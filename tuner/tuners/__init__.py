"""`CutoutTuner` and the concrete tuners: which regions to tune, and which candidates to try."""
