kernel_sources += files('list.cu', 'reference.cu', 'svd.cu', 'svd_reference.cu')
library_sources += files('solver_library.cpp')
