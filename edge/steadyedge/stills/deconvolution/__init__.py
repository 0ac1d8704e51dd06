"""PSF estimation and deconvolution of a registered exposure pair."""
