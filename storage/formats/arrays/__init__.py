"""Label files that contain arrays: IPL archives, pickle directories and their trajectories."""
