"""Offline audits of preference labels. The entry point is `summary.audit_labels`."""
