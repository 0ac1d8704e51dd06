"""Two-exposure deblurring: fuses a short, noisy exposure with a long, motion-blurred one.

The import order is acyclic: `restore`, then `registration`, then `deconvolution` and `shake`, then
`exposure_pair`, then `denoising`, then the image utilities.
"""
