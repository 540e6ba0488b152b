"""The reward model's losses. A logit is the first segment's predicted return minus the second's."""

from torch import Tensor
from torch.nn import functional


def compute_preference_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the Bradley-Terry cross-entropy of each logit, without reduction."""
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def compute_pseudo_label_loss(cropped_logits: Tensor, full_logits: Tensor, confidence: float) -> Tensor:
    """Return SURF's loss on cropped pairs, against each member's confident predictions for the uncropped pairs.

    Both logits have shape (members, batch_size). Predictions with a probability below `confidence` contribute 0.
    """
    is_confident = full_logits.abs().sigmoid() >= confidence
    return (is_confident * compute_preference_losses(cropped_logits, (full_logits > 0).float())).mean(1).sum()
