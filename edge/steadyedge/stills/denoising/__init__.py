"""Noise estimation and transform-domain denoising."""
