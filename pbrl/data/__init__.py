"""Labels, pair features, preference data sets and their splits."""
