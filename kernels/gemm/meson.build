tiled_sources += files('list_float.cu', 'list_half2_f16.cu', 'list_half2_scaled.cu', 'list_low.cu', 'list_packed.cu')
kernel_sources += files('list_skinny.cu', 'list_sliced.cu', 'pack.cu', 'reference.cu')
candidate_sources += files('candidates.cpp')
