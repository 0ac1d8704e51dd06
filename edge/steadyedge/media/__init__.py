"""Video containers and codecs: the recording types, and all PyAV encoder, decoder and muxer set-up."""
