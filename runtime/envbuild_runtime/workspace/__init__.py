"""A host folder copied into a guest, and the way back for what the guest changed."""
