tiled_sources += files(
    'list_float.cu',
    'list_half2.cu',
    'list_packed.cu',
    'list_patch.cu',
    'list_wgrad.cu',
    'list_wgrad_strips.cu',
)
kernel_sources += files(
    'list_depthwise.cu',
    'list_direct.cu',
    'list_fft.cu',
    'list_fold.cu',
    'list_winograd.cu',
    'pack.cu',
    'reference.cu',
)
candidate_sources += files('candidates.cpp')
library_sources += files('fft_library.cpp')
