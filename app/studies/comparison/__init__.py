"""The comparison of a study's teachers, and its report."""
