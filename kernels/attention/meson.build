tiled_sources += files('cross.cu', 'list_half2.cu')
kernel_sources += files('few_queries.cu', 'list_float.cu', 'pack.cu', 'reference.cu', 'short.cu')
candidate_sources += files('candidates.cpp')
