tiled_sources += files('list_half2.cu')
kernel_sources += files('few_queries.cu', 'list_float.cu', 'pack.cu', 'reference.cu')
candidate_sources += files('candidates.cpp')
