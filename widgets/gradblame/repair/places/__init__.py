"""Finds where a row's operation applies. Each function starts from the finding's recorded sites."""
