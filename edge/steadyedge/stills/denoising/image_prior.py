"""The image prior, implemented as a denoiser of variance-stabilized opponent planes."""

import numpy as np

from steadyedge.stills.denoising.block_matching import shrink_groups
from steadyedge.stills.denoising.dct_shrinkage import shrink_plane
from steadyedge.stills.linear_light import ImageArray, compute_local_mean

_BLOCK_THRESHOLD = 7.5
"""The coefficient power, as a multiple of the noise variance, at which the shrinkage gain is 0.5."""
_GROUP_THRESHOLD = 8.5
"""The group threshold exceeds `_BLOCK_THRESHOLD`, because overlapping blocks have correlated noise."""
_GROUP_WIENER_FACTOR = 1.2
"""The noise variance factor in a group's Wiener filter. It exceeds 1 because the noise is correlated."""
_REGRESSION_WINDOW_PX = 15


def shrink_opponent_planes(
    vst_planes: ImageArray,
    dct_variances: ImageArray,
    guides: ImageArray | None = None,
    groups: ImageArray | None = None,
    first_row: int = 0,
) -> ImageArray:
    """Denoise `vst_planes` by thresholding, or by Wiener filtering if `guides` is given.

    Passing `groups` is slower but more accurate. The chroma that correlates with luma at edges is predicted
    from the denoised luma by local linear regression, and only the chroma residual is shrunk.
    """

    def shrink_channel(plane: ImageArray, variances: ImageArray, guide: ImageArray | None) -> ImageArray:
        if groups is not None:
            return shrink_groups(
                plane,
                variances * (_GROUP_THRESHOLD if guide is None else _GROUP_WIENER_FACTOR),
                guide,
                groups,
            )
        return shrink_plane(
            plane, variances * (_BLOCK_THRESHOLD if guide is None else 1), guide, first_row, 2
        )

    denoised_planes = np.empty_like(vst_planes)
    denoised_planes[0] = shrink_channel(
        vst_planes[0], dct_variances[0], None if guides is None else guides[0]
    )
    if len(vst_planes) == 1:
        return denoised_planes
    luma_detail = denoised_planes[0] - compute_local_mean(denoised_planes[0], _REGRESSION_WINDOW_PX)
    luma_energy = compute_local_mean(luma_detail * luma_detail, _REGRESSION_WINDOW_PX) + 0.5 * float(
        dct_variances[1, 1, 1]
    )
    for channel in (1, 2):
        chroma = vst_planes[channel]
        chroma_mean = compute_local_mean(chroma, _REGRESSION_WINDOW_PX)
        slope = compute_local_mean((chroma - chroma_mean) * luma_detail, _REGRESSION_WINDOW_PX) / luma_energy
        predicted_chroma = compute_local_mean(slope, 3) * luma_detail
        guide = None if guides is None else guides[channel] - predicted_chroma
        denoised_planes[channel] = (
            shrink_channel(chroma - predicted_chroma, dct_variances[channel], guide) + predicted_chroma
        )
    return denoised_planes
