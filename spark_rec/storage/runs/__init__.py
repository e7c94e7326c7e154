"""The runs in an output folder: their ledger, their leases, verifying them and rolling them back."""
