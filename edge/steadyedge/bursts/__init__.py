"""Two-exposure bursts: exposure selection, storage and restoration into a deblurred still."""
