"""Camera drivers that deliver YUV420 frames with timestamps on the monotonic clock."""
