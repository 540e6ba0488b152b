"""Neural network building blocks, the optimizer and update compilation."""
