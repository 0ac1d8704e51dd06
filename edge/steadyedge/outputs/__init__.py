"""Writers for stabilized frames: `video_file` for offline output, and `fan_out` for live outputs."""
