"""OIS lens-position sensors."""
