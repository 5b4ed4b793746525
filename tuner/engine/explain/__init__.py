"""What a run says about itself: the report, its code differences, and what is still slow."""
