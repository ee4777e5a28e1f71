tiled_sources += files('backward/list.cu', 'cross/backward.cu', 'list_half2.cu')
kernel_sources += files(
    'backward/pack.cu',
    'backward/reference.cu',
    'cross/forward.cu',
    'few_queries.cu',
    'float_pack.cu',
    'half2_pack.cu',
    'list_float.cu',
    'reference.cu',
    'short.cu',
)
candidate_sources += files('candidates.cpp')
